"""The report: the page, with as much of a run inside it as a size limit allows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from agent_r.core.errors import AgentRError
from agent_r.core.tasks import Task
from agent_r.evaluate.episodes import PlayedEpisode
from agent_r.report import MAX_MEGABYTES
from agent_r.report.documents import document, encode, notes
from agent_r.report.episodes import Episodes
from agent_r.report.page import embedded, page
from agent_r.report.reader import Reader
from agent_r.report.tasks import task_rows
from agent_r.runs.files import appearing
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import Reported

_ROOM_FOR_NOTES = 10_000
_MISSES = 20  # so many that do not fit, and the file counts as full


class _Part(NamedTuple):
    key: str
    holds: dict[str, int]


def write_report(path: Path, to: Path | None = None, max_mb: float = MAX_MEGABYTES) -> Reported:
    reader = Reader(path)
    to, episodes = _target(reader.folder, to), Episodes(reader)
    lists = ["overview", "episodes", *(f"tasks/{each.number}" for each in reader.iterations())]
    inside = [embedded(key, document(reader, key, episodes) or b"") for key in lists]
    least = len(page(reader.name, "".join(inside))) + _ROOM_FOR_NOTES
    if not (room := max_mb * 1e6 - least) >= 0:
        raise AgentRError(
            f"The overview alone needs {math.ceil(least / 1e4) / 100:g} MB. Raise --max-mb."
        )

    totals, left_out, misses = Counter[str](), Counter[str](), 0
    for part in _in_turn([_tasks(reader), _episodes(episodes)]):
        totals.update(part.holds)
        if misses < _MISSES:
            if not (found := document(reader, part.key, episodes)):
                continue
            if (size := len((text := embedded(part.key, found)).encode())) <= room:
                inside.append(text)
                room -= size
                continue
            misses += 1
        left_out.update(part.holds)
    counts = {kind: (left_out[kind], totals[kind]) for kind in ("trees", "examples", "episodes")}
    inside.append(embedded("notes", encode(notes(reader, counts))))
    with appearing(to) as partial:
        size = partial.write_bytes(page(reader.name, "".join(inside)))
    return Reported(str(to), size, {kind: left_out[kind] for kind in counts}, reader.unread)


def _target(folder: RunFolder, to: Path | None) -> Path:
    to = (to or folder.report).expanduser()
    place = to.parent.resolve() / to.name
    # A link that came with the folder is replaced, not followed.
    to = place if place.is_relative_to(folder.path) else to.resolve()
    if folder.owns(to) or (to.exists() and not to.is_file()):
        raise AgentRError(
            f"{to} is a folder, a device or one of the run's own files. Give --to another name."
        )
    return to


def _tasks(reader: Reader) -> Iterator[_Part]:
    """From every iteration and environment in turn, and in each from every kind of tree."""
    groups: defaultdict[object, list[_Part]] = defaultdict(list)
    for iteration in reversed(reader.iterations()):
        for row in task_rows(reader, iteration):
            key = f"task/{iteration.number}/{row.env}/{row.task}"
            holds = {"trees": int(row.has_tree), "examples": row.examples}
            groups[iteration.number, row.env, bool(row.revisions)].append(_Part(key, holds))
    return _in_turn(groups.values())


def _episodes(episodes: Episodes) -> Iterator[_Part]:
    """From every environment in turn, and in each from every kind of change."""
    groups: defaultdict[object, list[_Part]] = defaultdict(list)
    seen: set[str] = set()
    for each in episodes.sets():
        by_task: defaultdict[Task, list[PlayedEpisode]] = defaultdict(list)
        for episode in chain.from_iterable(each.played.values()):
            by_task[Task(episode.env, episode.task)].append(episode)
        for task, played in by_task.items():
            if (key := f"episode/{each.variant}/{task.env}/{task.id}") not in seen:
                seen.add(key)
                first, last = played[0].reward, played[-1].reward
                group = (each.name, task.env, first < last, first > last)
                groups[group].append(_Part(key, {"episodes": len(played)}))
    return _in_turn(groups.values())


def _in_turn(groups: Iterable[Iterable[_Part]]) -> Iterator[_Part]:
    return filter(None, chain.from_iterable(zip_longest(*groups)))
