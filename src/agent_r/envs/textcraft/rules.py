"""What holds for TextCraft wherever it runs. Nothing here needs the recipes."""

import re
from collections.abc import Sequence

from agent_r.core.grammar import read_move
from agent_r.core.protocols import Environment, Split
from agent_r.core.turns import Move, Outcome
from agent_r.envs.prompt_options import PromptOptions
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

_GOALS = 544
_NOT_IN_COMMANDS = re.compile(r"minecraft:|[^A-Za-z0-9,_\s]")


class TextCraftRules(Environment):
    """Everything but `start`."""

    name = "textcraft"
    hides_nothing = True

    def __init__(self, options: PromptOptions | None = None) -> None:
        options = options or PromptOptions()
        self.instructions = options.system_message(INSTRUCTIONS)

    def tasks(self, split: Split | None = None) -> Sequence[int]:
        return range(_GOALS) if split is None else SPLITS[split]

    def ignored(self, outcome: Outcome) -> bool:
        return outcome.refused

    def read(self, reply: str) -> Move:
        thought, action = read_move(reply)
        command = _NOT_IN_COMMANDS.sub("", action.partition("\n")[0])
        return Move(thought, " ".join(command.replace("_", " ").split()))
