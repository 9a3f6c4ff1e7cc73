"""The words with which an agent owns up to a mistake."""

import re

from agent_r.core.turns import Move, Turn

# A reflection is the first line of a thought, so it can be recognised and taken off again.
# There is one wording, since several would split its chance, and greedy play would pass them over.
_OPENER = "That was a mistake."
PATH_REFLECTION = "This is not getting me to the goal, so I will change course."
"""For a path that failed, where no one step is to blame."""
# Quoted text must not be read as part of the reply's own structure.
_REPLY_SYNTAX = re.compile(r"((?:action|thought|observation)[\W\d]{0,4}?):+|</?think\w*>", re.I)
_LONGEST_QUOTE = 80
_LONGEST_REASON = 300

STOCK_ACTION = "wait"
STOCK_ANSWER = "ok."
STOCK_THOUGHTS = (
    "What I have been doing does not lead to the goal, so I will stop and change course.",
    "Looking back, one of my steps was wrong. I will pause and pick a better one.",
    "This is not working. I should rethink my plan before I act again.",
    "I have drifted away from the task, and I need to find my way back to it.",
    "My recent choice was a poor one. Let me correct it.",
)


def reflect_on(error: Turn, reasons: str) -> str:
    """One line that says what went wrong, as far as the refusal or the critic tells."""
    answer, action = error.outcome.observation.strip().rstrip("."), error.action
    if not error.outcome.refused:
        detail = reasons if len(reasons) <= _LONGEST_REASON else ""
    elif 0 < len(answer) <= _LONGEST_QUOTE:
        detail = f"{answer}."
    else:
        detail = f'"{action}" was refused.' if len(action) <= _LONGEST_QUOTE else "It was refused."
    return " ".join([_OPENER, *_REPLY_SYNTAX.sub(r"\1", detail).split()])


def is_stock_wait(move: Move) -> bool:
    return move.action == STOCK_ACTION and move.thought in STOCK_THOUGHTS


def is_reflection(move: Move) -> bool:
    return move.thought.startswith((_OPENER, PATH_REFLECTION)) or is_stock_wait(move)


def with_reflection(move: Move, reflection: str) -> Move:
    """`move` opened by `reflection`, in place of any it had. An empty one just removes it."""
    thought = move.thought.partition("\n")[2] if is_reflection(move) else move.thought
    return Move(f"{reflection}\n{thought}".strip(), move.action)
