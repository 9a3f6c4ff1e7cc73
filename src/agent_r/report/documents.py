"""What the page can ask for, by key. The server and the one-file report give the same answers."""

import re
from typing import Any

from pydantic_core import to_json

from agent_r.core.tasks import Task
from agent_r.report.episodes import Episodes, PlayedSet
from agent_r.report.overview import overview
from agent_r.report.reader import NUMBER, Reader
from agent_r.report.tasks import task_in_full, task_rows

_NAME = r"([^/.\x00][^/\x00]*)"
_UNREAD_TO_LIST, _LONGEST_PATH = 12, 120


def document(reader: Reader, key: str, episodes: Episodes | None = None) -> bytes | None:
    """As JSON, or None if the folder has no such thing."""
    found: object = None
    if key == "overview":
        found = overview(reader, episodes or Episodes(reader))
    elif key == "notes":
        found = notes(reader)
    elif key == "episodes":
        found = [_listed(each) for each in (episodes or Episodes(reader)).sets()]
    elif match := re.fullmatch(rf"tasks/({NUMBER})", key):
        found = [row.listed() for row in task_rows(reader, reader.folder.iteration(int(match[1])))]
    elif match := re.fullmatch(rf"task/({NUMBER})/{_NAME}/({NUMBER})", key):
        iteration = reader.folder.iteration(int(match[1]))
        found = task_in_full(reader, iteration, Task(match[2], int(match[3])))
    elif match := re.fullmatch(rf"episode/([^/]+)/(.*)/({NUMBER})", key):
        task = Task(match[2], int(match[3]))
        found = (episodes or Episodes(reader)).in_full(match[1], task) or None
    return None if found is None else encode(found)


def encode(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null")


def notes(reader: Reader, left_out: dict[str, tuple[int, int]] | None = None) -> dict[str, Any]:
    """What the page does not show. `left_out` has, by kind, how many of how many."""
    listed = sorted(reader.unread.items())[:_UNREAD_TO_LIST]
    return {
        "left_out": [(kind, *counts) for kind, counts in (left_out or {}).items() if counts[0]],
        "unread": [(path[-_LONGEST_PATH:], why) for path, why in listed],
        "more_unread": len(reader.unread) - len(listed),
    }


def _listed(played: PlayedSet) -> dict[str, Any]:
    rows = [
        {
            "checkpoint": checkpoint,
            "episodes": [
                {"env": e.env, "task": e.task, "reward": e.reward, "ending": e.ending}
                | {"looped": e.looped}
                for e in episodes
            ],
        }
        for checkpoint, episodes in played.played.items()
    ]
    return {"name": played.name, "purpose": played.purpose, "variant": played.variant, "by": rows}
