"""The `Thought: ...` / `Action: ...` reply format, read leniently."""

import re

from agent_r.core.turns import Move

# Some templates open the block in the prompt, so a reply may hold only the closing tag.
_REASONING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z", re.S | re.I)


def _label(words: str) -> str:
    return rf"[*_]*(?:{words})(?: ?\d+)?[*_]*:(?:[*_]+(?=\s))?"


_LINE_START = r"^[ \t]*(?:[-*>]\s|#+\s*|\d+[.)]\s*)?"
_ACTION_LINE = re.compile(_LINE_START + _label("action"), re.I | re.M)
_ACTION_INLINE = re.compile(r"(?<!\w)" + _label("action"), re.I)
_THOUGHT = re.compile(_LINE_START + _label("thought"), re.I | re.M)
_NEXT_PART = re.compile(r"\n" + _LINE_START + _label("action|thought|observation"), re.I | re.M)
_LIST_ITEM = re.compile(r"\A(?:\d+[.)]|[-*>])\s+")
_FENCE = re.compile(r"\A```(?:\w*\n)?(.*?)```", re.S)


def without_reasoning(reply: str) -> str:
    return _REASONING.sub("", reply).strip()


def read_move(reply: str) -> Move:
    """Take the first action. What follows it was written without seeing its result."""
    text = without_reasoning(reply)
    if label := _ACTION_LINE.search(text) or _ACTION_INLINE.search(text):
        thought, action = text[: label.start()], _NEXT_PART.split(text[label.end() :], 1)[0]
    else:
        thought, _, action = text.rpartition("\n")
        if _THOUGHT.match(action):
            thought, action = text, ""
    action = _LIST_ITEM.sub("", action.strip())
    if fenced := _FENCE.match(action):
        action = fenced[1]
    return Move(_THOUGHT.sub("", thought, 1).strip(), action.strip())


def write_move(move: Move) -> str:
    action = f"Action: {move.action}".rstrip()
    return f"Thought: {move.thought}\n{action}" if move.thought else action
