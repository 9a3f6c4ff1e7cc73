"""The rules of one episode. Answers are the benchmark's, word for word, so scores compare."""

import re
from dataclasses import dataclass, field
from typing import Self

from agent_r.core.turns import Outcome
from agent_r.envs.textcraft.recipes import Recipe, RecipeBook

_CRAFT = re.compile(r"craft (.*) using (.*)")
_AMOUNT = re.compile(r"([0-9]{1,18}) (.*)")


@dataclass
class Game:
    book: RecipeBook
    goal: str
    observation: str
    inventory: dict[str, int] = field(default_factory=dict)

    def fork(self) -> Self:
        return type(self)(self.book, self.goal, self.observation, dict(self.inventory))

    def step(self, action: str) -> Outcome:
        if craft := _CRAFT.match(action):
            return self._craft(craft[1], craft[2])
        if action.startswith("get ") and (amount := _AMOUNT.match(action, 4)):
            return self._get(int(amount[1]), amount[2])
        if action.startswith("inventory"):
            held = "".join(f"[{item}] ({count}) " for item, count in self.inventory.items())
            return Outcome(f"Inventory: {held or 'You are not carrying anything.'}")
        return Outcome(f"Could not execute {action}", refused=True)

    def _get(self, count: int, name: str) -> Outcome:
        item = name.replace("_", " ")
        if item not in self.book.raw:
            return Outcome(f"Could not find {name}", refused=True)
        self.inventory[item] = self.inventory.get(item, 0) + count
        return Outcome(f"Got {count} {name}")

    def _craft(self, product: str, listed: str) -> Outcome:
        amount = _AMOUNT.match(product)
        count, item = (int(amount[1]), amount[2]) if amount else (1, product)
        item = item.replace("_", " ")
        offered = []
        for part in map(str.strip, listed.split(",")):
            if not (ingredient := _AMOUNT.match(part)):
                return Outcome(f"Wrong item format: {part}", refused=True)
            offered.append((ingredient[2].replace("_", " "), int(ingredient[1])))

        generic = item in self.book.groups
        tag, item_id = (_identifier(item), None) if generic else (None, _identifier(item))
        if not self._holds(offered):
            return Outcome(f"Could not find enough items to craft {item_id}", refused=True)
        recipes = [] if generic else self.book.recipes.get(item, [])
        recipe = next((recipe for recipe in recipes if self._matches(recipe, offered)), None)
        if recipe is None:
            wanted = f"item_tag=ItemTag(tag={tag!r}, item_id={item_id!r}), count={count}"
            answer = f"Could not find a valid recipe for ItemTagWithCount({wanted})"
            return Outcome(answer, refused=True)

        for name, used in offered:
            self.inventory[name] -= used
            if not self.inventory[name]:
                del self.inventory[name]
        self.inventory[item] = self.inventory.get(item, 0) + recipe.count
        won = item == self.goal
        return Outcome(f"Crafted {recipe.count} {item_id}", reward=float(won), done=won)

    def _holds(self, offered: list[tuple[str, int]]) -> bool:
        return all(
            self.inventory.get(name, -1) >= sum(count for other, count in offered if other == name)
            for name, _ in offered
        )

    def _matches(self, recipe: Recipe, offered: list[tuple[str, int]]) -> bool:
        unused = list(offered)
        for name, count in recipe.ingredients:
            accepted = (name, *self.book.groups.get(name, ()))
            match = next((entry for entry in unused if entry[0] in accepted), None)
            if match is None or match[1] != count:
                return False
            unused.remove(match)
        return not unused


def _identifier(item: str) -> str:
    return "minecraft:" + item.replace(" ", "_")
