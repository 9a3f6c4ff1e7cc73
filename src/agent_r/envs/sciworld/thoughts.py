"""Thoughts for gold paths, which are bare actions."""

import re

_THOUGHTS = {
    r"open (?:the )?door.*": "The door has to be open before I can go through.",
    r"open (.+)": r"I need to get at what is in the \1.",
    r"go (?:to )?outside": "I will go on outside.",
    r"go (?:to )?(.+)": r"I will go on to the \1.",
    r"look around": "I should see what is here.",
    r"(?:examine|look at|look in) (.+)": r"I should check on the \1.",
    r"read (.+)": r"The \1 may say what to do.",
    r"pick up (.+)": r"I will need the \1.",
    r"focus on (.+)": r"What the task asks for now is the \1.",
    r"(?:move|pour) (.+?) (?:to|into|in) (.+)": r"The \1 has to go to the \2.",
    r"activate (.+)": r"The \1 has to be on.",
    r"deactivate (.+)": r"The \1 can be off now.",
    r"use (.+?) on (.+)": r"I will see what the \1 does with the \2.",
    r"connect .+": "The circuit needs this connection.",
    r"mix .+": "Everything is together, so I can mix it.",
    r"wait1?": "This needs a little time.",
    r"\d+": "I have to choose from the list.",
}


def thought_for(action: str) -> str:
    for pattern, thought in _THOUGHTS.items():
        if found := re.fullmatch(pattern, action):
            return found.expand(thought)
    return f"Next I will {action}."
