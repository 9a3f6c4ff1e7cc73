"""One shopper's visit. Pages are the benchmark's, word for word, so scores compare."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Self

from jinja2.utils import htmlsafe_json_dumps

from agent_r.core.turns import Outcome
from agent_r.envs.webshop.catalogue import Product
from agent_r.envs.webshop.goals import Goal
from agent_r.envs.webshop.rules import SEPARATOR, THANKS, parse_action

_A_PAGE = 10
_RECEIPT = (
    f"{THANKS}|Your code:|None|(Paste it in your MTurk interface.)|Purchased|asin|{{}}|options|{{}}"
    "|attrs|None|category|None|query|None|product category|None|Target|asin|options|attrs"
    "|price upper|instuction text|category|product category|query|Goal|None"
    "|Reward|Your score (min 0.0, max 1.0)|{}|Reward Details|None"
).replace("|", SEPARATOR)


class Visit:
    """Its fields are replaced and never changed in place, so a snapshot is a shallow copy."""

    def __init__(
        self,
        goal: Goal,
        search: Callable[[str], list[Product]],
        score: Callable[[Goal, Product, Iterable[str]], float],
    ) -> None:
        self._goal, self._search, self._score = goal, search, score
        self._list(None)
        self.observation = self._page()

    def fork(self) -> Self:
        return copy(self)

    def step(self, action: str) -> Outcome:
        match parse_action(action):
            case ("search", query):
                self._list(self._search(query))
            case ("click", "buy now") if self._product and not self._tab:
                reward = self._score(self._goal, self._product, self._chosen.values())
                options = htmlsafe_json_dumps(self._chosen, sort_keys=True)
                return Outcome(_RECEIPT.format(self._product.asin, options, reward), reward, True)
            case ("click", label) if self._click(label):
                pass
            case _:
                return Outcome(self._page(), refused=True)
        return Outcome(self._page())

    def _list(self, hits: list[Product] | None, number: int = 1) -> None:
        """Go to a page of results, or with None to the start."""
        self._hits, self._number = hits, number
        self._product: Product | None = None
        self._chosen: dict[str, str] = {}
        self._tab = ""

    def _click(self, label: str) -> bool:
        """Whether the page has such a label."""
        if self._hits is None:
            return False
        if label == "back to search":
            self._list(None)
        elif self._tab:
            if label != "< prev":
                return False
            self._tab = ""
        elif self._product:
            names = [name for name, values in self._product.options.items() if label in values]
            if label == "< prev":
                self._list(self._hits, self._number)
            elif label in ("description", "features", "reviews"):
                self._tab = label
            elif names:
                self._chosen = self._chosen | {names[-1]: label}
            else:
                return False
        elif label == "next >" or (label == "< prev" and self._number > 1):
            self._number += 1 if label == "next >" else -1
        else:
            self._product = {hit.asin.lower(): hit for hit in self._shown()}.get(label)
            return self._product is not None
        return True

    def _shown(self) -> Sequence[Product]:
        return (self._hits or [])[(self._number - 1) * _A_PAGE : self._number * _A_PAGE]

    def _page(self) -> str:
        if self._hits is None:
            return _join(["WebShop", "Instruction:", self._goal.text, "Search"])
        fields = ["Instruction:", self._goal.text, "Back to Search"]
        if not (product := self._product):
            fields.append(f"Page {self._number} (Total results: {len(self._hits)})")
            fields += ["< Prev", "Next >"] if self._number > 1 else ["Next >"]
            for hit in self._shown():
                fields += [hit.asin, hit.title, hit.price_tag]
        elif self._tab == "features":
            fields += ["< Prev", *(f" {bullet}" for bullet in product.bullets)]
        elif self._tab:
            fields += ["< Prev", product.description if self._tab == "description" else ""]
        else:
            fields.append("< Prev")
            for name, values in product.options.items():
                fields += [name, *values]
            fields += [product.title, f"Price: {product.price_tag}", "Rating: N.A."]
            fields += ["Description", "Features", "Reviews", "Buy Now"]
        return _join(fields)


def _join(fields: Iterable[str]) -> str:
    """As the benchmark reads its own HTML: a blank field counts, unless it holds a line break."""
    kept = (field for field in fields if field.strip() or (field and "\n" not in field))
    return SEPARATOR.join(field.strip() for field in kept)
