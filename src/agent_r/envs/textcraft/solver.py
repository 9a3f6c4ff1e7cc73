"""Winning play, with thoughts that a very small model can imitate.

Each thought copies the chain of recipes from the goal down to the item in hand. Raw items are
fetched by the stack, so that no step needs arithmetic.
"""

from collections import Counter
from dataclasses import replace

from agent_r.core.turns import Move
from agent_r.envs.textcraft.recipes import Recipe, RecipeBook

_STACK = 64


def solve(book: RecipeBook, goal: str) -> list[Move]:
    moves: list[Move] = []
    spare: Counter[str] = Counter()

    def set_aside(name: str, count: int, chain: tuple[Recipe, ...]) -> str:
        """Obtain `count` of `name` for the last recipe in `chain`, and say which item it is."""
        recipe = min(book.ways_to_make(name), key=book.recipe_depth, default=None)
        item = recipe.item if recipe else name
        while spare[item] < count:
            if recipe:
                craft((*chain, recipe))
            else:
                moves.append(Move(_thought(chain), f"get {_STACK} {item}"))
                spare[item] += _STACK
        spare[item] -= count
        return item

    def craft(chain: tuple[Recipe, ...]) -> None:
        recipe = chain[-1]
        used = tuple((set_aside(name, count, chain), count) for name, count in recipe.ingredients)
        moves.append(Move(_thought(chain), replace(recipe, ingredients=used).command))
        spare[recipe.item] += recipe.count

    set_aside(goal, 1, ())
    return moves


def _thought(chain: tuple[Recipe, ...]) -> str:
    return "Make " + "; ".join(f"{step.item} using {step.shopping_list}" for step in chain) + "."
