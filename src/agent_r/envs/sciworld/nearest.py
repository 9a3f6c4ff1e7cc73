"""The reference's stand-in for an action that the game cannot parse."""

from collections.abc import Iterable

_ROOMS = (
    *("art studio", "bathroom", "bedroom", "foundry", "greenhouse"),
    *("hallway", "kitchen", "living room", "outside", "workshop"),
)
_NEVER_THE_ANSWER = {"agent", "air", *_ROOMS}
_MOST_TRIED = 16


def nearest_actions(
    written: str, valid: Iterable[str], recent: Iterable[str], in_view: str
) -> list[str]:
    """Those that share the most words with `written` first, and of those the shortest.

    There are several, since the game lists some actions that it cannot parse.
    """
    words = set(written.lower().replace("green house", "greenhouse").split())
    offered = {*valid, *(f"open door to {room}" for room in _ROOMS)} - {*recent}
    ranked = sorted(
        (-shared, len(action), action)
        for action in offered
        if (shared := len(words.intersection(action.split()))) and _is_sensible(action, in_view)
    )
    return [action for *_, action in ranked[:_MOST_TRIED]]


def _is_sensible(action: str, in_view: str) -> bool:
    if "door" in action:
        return "open" in action
    if not action.startswith("focus on "):
        return True
    thing = action.removeprefix("focus on ")
    named = set(thing.split()) - {"on", "in", "to"}
    return thing not in _NEVER_THE_ANSWER and all(word in in_view for word in named)
