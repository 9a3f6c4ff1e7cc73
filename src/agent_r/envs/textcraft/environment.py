"""TextCraft in this process: its tasks, their texts and their solutions."""

import re
from collections.abc import Sequence

from pydantic import PositiveInt

from agent_r.core.protocols import Split
from agent_r.core.seeds import digest
from agent_r.core.turns import Move
from agent_r.envs.prompt_options import PromptOptions
from agent_r.envs.textcraft import solver
from agent_r.envs.textcraft.game import Game
from agent_r.envs.textcraft.recipes import load_book
from agent_r.envs.textcraft.rules import TextCraftRules
from agent_r.envs.textcraft.splits import SPLITS

_DISTRACTORS = 10


class TextCraftOptions(PromptOptions):
    recipes: str | None = None
    """A folder of Minecraft recipe files, in place of the `textcraft` package's."""
    max_depth: PositiveInt | None = None
    """Leave deeper goals out. Ids do not change."""


class TextCraft(TextCraftRules):
    timeout: float | None = None  # it never waits, and an alarm would cost more than a step

    def __init__(self, options: TextCraftOptions | None = None) -> None:
        options = options or TextCraftOptions()
        super().__init__(options)
        self.book = load_book(options.recipes)
        self._max_depth = options.max_depth

    def tasks(self, split: Split | None = None) -> Sequence[int]:
        goals = range(len(self.book.goals))
        offered = [
            id_ for id_ in goals if not self._max_depth or self.depth(id_) <= self._max_depth
        ]
        return offered if split is None else sorted({*offered} & {*SPLITS[split]})

    def depth(self, task: int) -> int:
        return self.book.depth(self.book.goals[task])

    def start(self, task: int) -> Game:
        goal = self.book.goals[task]
        needed = self.book.recipes_under(goal)
        ingredients = {name for recipe in needed for name, _ in recipe.ingredients}
        related = {recipe.command for name in ingredients for recipe in self.book.uses[name]}
        lines = {recipe.command for recipe in needed}
        # Hashes, not `random`: its shuffles may change between Python versions.
        distractors = sorted(related - lines, key=lambda line: digest("pick", goal, line))
        lines.update(distractors[:_DISTRACTORS])
        listing = "\n".join(sorted(lines, key=lambda line: digest("order", goal, line)))
        return Game(self.book, goal, f"Crafting commands:\n{listing}\n\nGoal: craft {goal}.")

    def solve(self, task: int) -> list[Move]:
        return solver.solve(self.book, self.book.goals[task])

    def recognise(self, observation: str) -> int | None:
        goals = re.findall(r"Goal: craft ([^.\n]+)", observation)
        return self.book.goals.index(goals[-1]) if goals and goals[-1] in self.book.goals else None
