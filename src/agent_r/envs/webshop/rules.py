"""What holds for WebShop wherever it runs. Nothing here needs the data or the extra."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from agent_r.core.grammar import read_move
from agent_r.core.protocols import Environment, Split
from agent_r.core.turns import Move, Outcome
from agent_r.envs.prompt_options import PromptOptions

INSTRUCTIONS = """\
You are shopping on a website. Buy the product that best meets the instruction, one action a turn. \
The parts of a page are separated by [SEP].
- `search[words]` searches the shop, from any page.
- `click[label]` presses something on the current page: a product's code such as B01ABC2DEF, an \
option's value, or a button such as `Next >`, `< Prev`, `Description` or `Buy Now`.
On a product's page, click each option that the instruction asks for. The page will look the same, \
but the choice is kept. `click[Buy Now]` ends the task. Any other action changes nothing.
Reply in this form:
Thought: <your reasoning, briefly>
Action: <one action>"""

SEPARATOR = " [SEP] "
THANKS = "Thank you for shopping with us!"
_COMMAND = re.compile(r"\b(?:search|click)\[.+\]")


class WebShopRules(Environment):
    """Everything but `start`."""

    name = "webshop"
    goal_count = 6910

    def __init__(self, options: PromptOptions | None = None) -> None:
        options = options or PromptOptions()
        self.instructions = options.system_message(INSTRUCTIONS)

    def tasks(self, split: Split | None = None) -> Sequence[int]:
        known = range(self.goal_count)
        return known if split is None else [id_ for id_ in _splits()[split] if id_ in known]

    def read(self, reply: str) -> Move:
        thought, action = read_move(reply)
        line = action.partition("\n")[0].strip()
        return Move(thought, command[0] if (command := _COMMAND.search(line)) else line)

    def for_critic(self, observation: str) -> str:
        """A receipt states the score. What was bought, and with which options, stays."""
        if observation.startswith(THANKS):
            return observation.partition(f"{SEPARATOR}Reward{SEPARATOR}")[0]
        return observation

    def ignored(self, outcome: Outcome) -> bool:
        return outcome.refused


def parse_action(action: str) -> tuple[str, str] | None:
    """`search` or `click`, and the argument in lower case. None if no page accepts the action."""
    verb, _, argument = action.partition("\n")[0].rpartition("]")[0].rpartition("[")
    argument = argument.lower()
    # These two searches crash the benchmark's own engine.
    broken = verb == "search" and (argument == "<c>" or argument.split(" ")[0] == "<a>")
    if verb in ("search", "click") and argument and not broken:
        return verb, argument
    return None


@cache
def _splits() -> dict[Split, list[int]]:
    paper = tomllib.loads((files(__package__) / "paper_ids.toml").read_text())
    validation = paper["train"][10::20]
    train = sorted(set(paper["train"]) - set(validation))
    return {"train": train, "validation": validation, "test": paper["test"]}
