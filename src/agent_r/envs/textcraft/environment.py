"""TextCraft's tasks, instructions and action grammar."""

import re
from collections.abc import Sequence

from pydantic import PositiveInt

from agent_r.core.grammar import read_move
from agent_r.core.protocols import Environment, Split
from agent_r.core.section import Section
from agent_r.core.seeds import digest
from agent_r.core.turns import Move
from agent_r.envs.textcraft import solver
from agent_r.envs.textcraft.game import Game
from agent_r.envs.textcraft.recipes import load_book
from agent_r.envs.textcraft.splits import SPLITS

INSTRUCTIONS = """\
You are playing a crafting game. Make the goal item from the recipes listed, one action a turn:
- `get <count> <item>` fetches a raw item. Anything that has a recipe must be crafted instead.
- `craft <count> <item> using <count> <item>, ...` makes one batch. Keep the recipe's counts, and \
repeat it for more. For a generic ingredient such as planks, name the kind that you hold.
- `inventory` lists what you hold.
Reply in this form:
Thought: <your reasoning, briefly>
Action: <one action>"""

_DISTRACTORS = 10
_NOT_IN_COMMANDS = re.compile(r"minecraft:|[^A-Za-z0-9, _\t]")


class TextCraftOptions(Section):
    recipes: str | None = None
    """A folder of Minecraft recipe files, in place of the `textcraft` package's."""
    max_depth: PositiveInt | None = None
    """Leave deeper goals out. Ids do not change."""
    instructions: str = INSTRUCTIONS
    """The system message."""
    examples: list[str] = []
    """Worked examples, shown after the instructions."""


class TextCraft(Environment):
    name = "textcraft"
    hides_nothing = True

    def __init__(self, options: TextCraftOptions | None = None) -> None:
        options = options or TextCraftOptions()
        self.book = load_book(options.recipes)
        self.instructions = "\n\nExample:\n".join([options.instructions, *options.examples])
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

    def read(self, reply: str) -> Move:
        thought, action = read_move(reply)
        command = _NOT_IN_COMMANDS.sub("", action.partition("\n")[0])
        return Move(thought, " ".join(command.replace("_", " ").split()))

    def solve(self, task: int) -> list[Move]:
        return solver.solve(self.book, self.book.goals[task])

    def recognise(self, observation: str) -> int | None:
        goals = re.findall(r"Goal: craft ([^.\n]+)", observation)
        return self.book.goals.index(goals[-1]) if goals and goals[-1] in self.book.goals else None
