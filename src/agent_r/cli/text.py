"""Showing text that a model or an environment wrote."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With control characters spelled out, so that they cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
