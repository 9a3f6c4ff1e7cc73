"""What a purchase is worth. The quirks are the benchmark's, kept so that scores compare."""

import re
from collections.abc import Callable, Iterable, Sequence

from rapidfuzz.fuzz import token_set_ratio

from agent_r.envs.webshop.catalogue import Product
from agent_r.envs.webshop.goals import Goal

Nouns = Callable[[str], Sequence[str]]
"""The nouns of a title, in lower case and with repeats."""

# From princeton-nlp/WebShop (MIT).
COLOURS = """
    alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown
    burgundy camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee
    cognac copper coral cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold
    granite grape graphite grass gray green grey heather indigo ivory ivy khaki lavender lemon
    leopard light lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom
    mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal rust
    sand sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe teal tiger
    turquoise violet walnut wheat white wine yellow
""".split()  # noqa: SIM905
_CLOSE = 85
_LATIN_1, _WORD = re.compile(r"[\x80-\xff]"), re.compile(r"\w+")


def reward(goal: Goal, product: Product, chosen: Iterable[str], nouns: Nouns) -> float:
    """`chosen` holds the values of the options that were clicked."""
    texts = [product.title, " ".join(product.bullets), product.description]
    met = [
        _among(wanted, product.attributes) or any(wanted in text.lower() for text in texts)
        for wanted in goal.product.wanted_attributes
    ]
    # A colour is found inside a chosen value, but on the goal's side only as a whole value.
    values = [_colour_in(value) or value for value in chosen]
    met += [_among(_colour_in(option) or str(option), values) for option in goal.options.items()]
    met.append(goal.ceiling is None or product.price <= goal.ceiling)
    return sum(met) / len(met) * _kinship(goal.product, product, nouns)


def _kinship(wanted: Product, bought: Product, nouns: Nouns) -> float:
    """How far the two are the same kind of thing."""
    asked = nouns(wanted.title)
    shared = len({*asked} & {*nouns(bought.title)}) / len(asked) if asked else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    related = len(wanted.category_levels & bought.category_levels) >= 2
    return 1.0 if shared > 0.2 or related or wanted.query == bought.query else 0.5


def _colour_in(holder: str | tuple[str, str]) -> str | None:
    return next((colour for colour in COLOURS if colour in holder), None)


def _among(wanted: str, offered: Iterable[str]) -> bool:
    return any(round(token_set_ratio(wanted, each, processor=_plain)) > _CLOSE for each in offered)


def _plain(text: str) -> str:
    return " ".join(_WORD.findall(_LATIN_1.sub("", text))).lower()
