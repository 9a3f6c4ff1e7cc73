"""A folder's evaluation episodes, sorted into the sets of tasks that they were played for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from agent_r.core.errors import AgentRError
from agent_r.core.tasks import Task
from agent_r.core.turns import Opening, Turn
from agent_r.evaluate.episodes import PlayedEpisode
from agent_r.report.reader import Reader
from agent_r.runs.records import BASE
from agent_r.runs.task_sets import read_task_sets

PLAIN = "plain"
UNSORTED = "all played"
"""The one set of a folder that has recorded none."""
_EPISODE = TypeAdapter(PlayedEpisode)
_EPISODE_FILE = re.compile(r"([^.]+)\.jsonl")
_NO_OPENING = Opening("", "")


class _Stored(NamedTuple):
    outline: PlayedEpisode
    """Without its text, which figures do not need and memory may not hold."""
    offset: int


@dataclass(frozen=True)
class PlayedSet:
    name: str
    purpose: str
    """`score`, `promotion`, `continued`, or `other` where the folder does not say."""
    tasks: list[Task]
    variant: str = PLAIN
    played: dict[str, list[PlayedEpisode]] = field(default_factory=dict)
    """Outlines, by checkpoint."""

    @property
    def envs(self) -> list[str]:
        return sorted({task.env for task in self.tasks})


class Episodes:
    """As they are stored at the moment when this is made."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        names = reader.names(reader.folder.path / "episodes")
        order = {name: at for at, name in enumerate([BASE, *reader.lineages()])}
        self.checkpoints = sorted(names, key=lambda name: order.get(name, len(order)))
        self._stored: dict[str, dict[str, dict[Task, _Stored]]] = {}
        for checkpoint in self.checkpoints:
            for name in reader.names(reader.folder.episodes(checkpoint).parent):
                if match := _EPISODE_FILE.fullmatch(name):
                    path = reader.folder.episodes(checkpoint, match[1])
                    if stored := reader.read(path, _outlines, keep=True):
                        self._stored.setdefault(match[1], {})[checkpoint] = stored

    def sets(self) -> list[PlayedSet]:
        """Those with an episode. The first is the one to headline."""
        recorded = self._reader.read(self._reader.folder.task_sets, read_task_sets) or []
        sets = [
            PlayedSet(_short(each.selection), each.purpose, each.tasks())
            for each in recorded
            if each.purpose != "search"
        ]
        named = {task for each in sets for task in each.tasks}
        for variant, stored in self._stored.items():
            tasks = {task for episodes in stored.values() for task in episodes}
            if variant == PLAIN:
                name = "other" if named else UNSORTED
                sets.append(PlayedSet(name, "other", sorted(tasks - named)))
            else:
                sets.append(PlayedSet(variant, "continued", sorted(tasks), variant))
        for each in sets:
            found = {name: self.played(name, each) for name in self.checkpoints}
            each.played.update({name: episodes for name, episodes in found.items() if episodes})
        sets.sort(key=lambda each: (0, -len(each.played)) if each.purpose == "score" else (1, 0))
        return [each for each in sets if each.played]

    def played(self, checkpoint: str, among: PlayedSet) -> list[PlayedEpisode]:
        stored = self._stored.get(among.variant, {}).get(checkpoint, {})
        return [stored[task].outline for task in among.tasks if task in stored]

    def in_full(self, variant: str, task: Task) -> list[dict[str, Any]]:
        """One task, as each checkpoint played it."""
        found = []
        for checkpoint, stored in self._stored.get(variant, {}).items():
            if task in stored:
                path, offset = (
                    self._reader.folder.episodes(checkpoint, variant),
                    stored[task].offset,
                )
                if episode := self._reader.read(path, lambda at: _episode_at(at, offset)):  # noqa: B023
                    found.append({"checkpoint": checkpoint, "episode": episode})
        return found


def in_env(episodes: Iterable[PlayedEpisode], env: str | None) -> list[PlayedEpisode]:
    """None stands for all environments."""
    return [episode for episode in episodes if env in (None, episode.env)]


def _outlines(path: Path) -> dict[Task, _Stored]:
    stored, offset = {}, 0
    steps: dict[int, Turn] = {}

    def outline(turn: Turn) -> Turn:
        """Equal where the action and its outcome are, which is how loops are found."""
        if (key := hash((turn.action, turn.outcome))) not in steps:
            steps[key] = Turn("", str(key), replace(turn.outcome, observation=""))
        return steps[key]

    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                episode = _parse(line)
                episode = replace(
                    episode, opening=_NO_OPENING, turns=[*map(outline, episode.turns)]
                )
                stored[Task(episode.env, episode.task)] = _Stored(episode, offset)
            offset += len(line)
    return stored


def _episode_at(path: Path, offset: int) -> PlayedEpisode:
    with path.open("rb") as file:
        file.seek(offset)
        return _parse(file.readline())


def _parse(line: bytes) -> PlayedEpisode:
    try:
        return _EPISODE.validate_json(line)
    except ValidationError:
        raise AgentRError("An episode is damaged.") from None


def _short(selection: str) -> str:
    name = f"@{Path(selection).name}" if selection.startswith("@") else selection
    return name if len(name) <= 32 else f"{name[:29]}..."
