"""What holds for ScienceWorld wherever it runs. Nothing here needs Java."""

import re
from collections.abc import Sequence

from agent_r.core.grammar import read_move
from agent_r.core.protocols import Environment, Split
from agent_r.core.turns import Move, Outcome, same_text
from agent_r.envs.prompt_options import PromptOptions
from agent_r.envs.sciworld.splits import SPLITS, TASKS

INSTRUCTIONS = """\
You are in a house with a kitchen, a workshop, a greenhouse and other rooms. Carry out a science \
task there, one action a turn. X and Y stand for things that you can see or hold:
- `look around`, `look at X`, `look in X`, `read X`, `inventory` and `task` inform you.
- `open X` and `close X` work on doors and containers. `go to X` enters the next room, once its \
door is open.
- `pick up X`, `put down X`, `move X to Y`, `pour X into Y`, `dunk X into Y`, `mix X`
- `activate X`, `deactivate X`, `use X on Y`, `connect X to Y`, `disconnect X`, `eat X`, `flush X`
- `wait` lets ten moves pass, and `wait1` one.
- `focus on X` gives X as your answer. Focus only on what the task asks for: anything else fails it.
When you are shown a numbered list of actions, answer with the number alone.
Reply in this form:
Thought: <your reasoning, briefly>
Action: <one action>"""

UNPARSED = "No known action matches that input."
_MENU = "Ambiguous request: Please enter the number"
_REFUSAL = re.compile(
    r"No known action|Unknown action|I'm not sure|It'?s not clear|You can't|You must disconnect"
    r"|That (?:can't|is already|is not|object|thing doesn't|container is empty)|Something can't"
    r"|Connections must|There is only one thing"
    r"|(?!You |This |In |Inside |an? |A )[^\n:]*? (?:is already|is not|isn't open|can't be poured"
    r"|doesn't appear to|does not contain|aren't able|is empty, so)\b"
)
_READING = re.compile(r"(?<=a temperature of )-?\d+(?= degrees)")
_THERMOMETER_NOISE = 2
_INNERMOST_BRACKETS = re.compile(r"\(([^()]*)\)")
_BETWEEN_ITEMS = re.compile(r"[,.:](?!\w)|\bcontaining\b")


class SciWorldRules(Environment):
    """Everything but `start`."""

    name = "sciworld"

    def __init__(self, options: PromptOptions | None = None) -> None:
        options = options or PromptOptions()
        self.instructions = options.system_message(INSTRUCTIONS)

    def tasks(self, split: Split | None = None) -> Sequence[int]:
        return range(len(TASKS)) if split is None else SPLITS[split]

    def read(self, reply: str) -> Move:
        """The game's parser knows no full stop, and no quotation marks round an action."""
        thought, action = read_move(reply)
        return Move(thought, " ".join(action.partition("\n")[0].strip("`'\"*. \t\r").split()))

    def same(self, first: str, second: str) -> bool:
        """The game lists things in any order, and its thermometers vary a little."""
        if same_text(first, second):
            return True
        if first.startswith(_MENU):  # in another order, its numbers would mean other things
            return False
        readings = (sorted(map(int, _READING.findall(text))) for text in (first, second))
        return _unordered(first) == _unordered(second) and all(
            abs(one - other) <= _THERMOMETER_NOISE for one, other in zip(*readings, strict=True)
        )

    def ignored(self, outcome: Outcome) -> bool:
        """Other refusals cost a move, in which the world goes on."""
        return outcome.observation == UNPARSED


class Menus:
    """The game numbers a menu's options anew on every load. Shown in the order of their text,
    a number means the same on every replay. Pass all of an episode's traffic through one of these.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, str] = {}
        """For an open menu: the game's number behind each one shown."""

    def to_game(self, action: str) -> str:
        return self._numbers.get(str(int(action)), action) if _is_number(action) else action

    def from_game(self, observation: str) -> str:
        self._numbers = {}
        if not observation.startswith(_MENU):
            return observation
        heading, *lines = observation.splitlines()
        options = sorted((text, number) for number, _, text in (s.partition(":") for s in lines))
        self._numbers = {str(shown): number for shown, (_, number) in enumerate(options)}
        listing = "".join(f"{shown}:{text}\n" for shown, (text, _) in enumerate(options))
        return f"{heading}\n{listing}"

    def as_shown(self, action: str) -> str:
        """The reverse of `to_game`."""
        return next((shown for shown, own in self._numbers.items() if own == action), action)


def opening_of(task_description: str, observation: str) -> str:
    return f"{task_description}\n{observation}"


def is_refusal(observation: str) -> bool:
    return bool(_REFUSAL.match(observation))


def outcome_of(observation: str, score: float, done: bool) -> Outcome:
    """`score` is the game's running total: 0 to 100, or negative once the task is ruined."""
    fatal = score < 0
    done = done or fatal
    return Outcome(
        observation, max(score, 0) / 100, done, is_refusal(observation) and not done, fatal
    )


def _is_number(action: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d{1,9}", action))


def _unordered(text: str) -> list[str]:
    """Things may change places within a line or a bracket, but not leave it."""

    def in_order(listing: str) -> str:
        return "|".join(sorted(filter(None, map(str.strip, _BETWEEN_ITEMS.split(listing)))))

    text, nested = _READING.sub("#", text), 1
    while nested:
        text, nested = _INNERMOST_BRACKETS.subn(lambda found: f"<{in_order(found[1])}>", text)
    return sorted(filter(None, map(in_order, text.splitlines())))
