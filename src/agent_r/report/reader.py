"""Reading a run folder that may be anyone's, half written or damaged."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_r.core.errors import AgentRError
from agent_r.core.tasks import Task
from agent_r.runs.folder import RunFolder
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.records import BASE, Iteration, Lineage
from agent_r.settings import flatten

NUMBER = r"(?:0|-?[1-9][0-9]{0,14})"
"""An id as it is written in a name, and small enough for JavaScript."""
_TASK_FILE = re.compile(rf"({NUMBER})\.jsonl")


class Reader:
    """Every file is opened through `read`, which keeps to plain files inside the folder."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.name = _as_text(self.folder.path.name)
        self.unread: dict[str, str] = {}
        """Why, by path within the folder."""
        self._root = os.path.join(self.folder.path, "")  # noqa: PTH118
        self._kept: dict[Path, tuple[tuple[int, int], Any]] = {}
        self.settings()

    def settings(self) -> dict[str, Any]:
        """As stored, by dotted name. They are shown, and never acted on."""
        path = self.folder.path / "run.json"
        if not self._status(path, stat.S_ISREG) and (why := self.unread.get(path.name)):
            raise AgentRError(f"{path} {why}. Put the run's own file in its place.")
        return dict(flatten(self.folder.require().settings))

    def read[T](self, path: Path, load: Callable[[Path], T], keep: bool = False) -> T | None:
        """None if it cannot be read. With `keep`, it is loaded again only once it has changed."""
        if not (status := self._status(path, stat.S_ISREG)):
            return None
        version = (status.st_mtime_ns, status.st_size)
        if keep and (kept := self._kept.get(path)) and kept[0] == version:
            return kept[1]  # type: ignore[no-any-return]
        try:
            value = load(path)
        except (AgentRError, OSError) as error:
            self.skip(path, "cannot be read" if isinstance(error, OSError) else "is damaged")
            return None
        if keep:
            self._kept[path] = (version, value)
        return value

    def names(self, directory: Path) -> list[str]:
        if not self._status(directory, stat.S_ISDIR):
            return []
        try:
            names = sorted(name for name in os.listdir(directory) if name[0] != ".")  # noqa: PTH208
        except OSError:
            self.skip(directory, "cannot be read")
            return []
        for name in names:
            if not name.isprintable():
                self.skip(directory / name, "has an unprintable name")
        return [name for name in names if name.isprintable()]

    def skip(self, path: Path, why: str) -> None:
        within = Path(_as_text(str(path.relative_to(self.folder.path))))
        if not any(str(parent) in self.unread for parent in within.parents):
            self.unread[str(within)] = why

    def iterations(self) -> list[IterationFolder]:
        """With the warm start's, whose number is 0."""
        names = self.names(self.folder.path / "iterations")
        numbers = sorted(int(name) for name in names if re.fullmatch(NUMBER, name))
        return [self.folder.iteration(number) for number in numbers]

    def task_files(self, iteration: IterationFolder, kind: str) -> dict[Task, Path]:
        places = {env: iteration.path / kind / env for env in self.names(iteration.path / kind)}
        return {
            Task(env, int(match[1])): place / name
            for env, place in places.items()
            for name in self.names(place)
            if (match := _TASK_FILE.fullmatch(name))
        }

    def decision(self, iteration: IterationFolder) -> Iteration | None:
        return self.read(iteration.path / "decision.json", lambda _: iteration.decision(), True)

    def lineages(self) -> dict[str, Lineage]:
        """By checkpoint, in the order of training."""
        found = {
            name: lineage
            for name in self.names(self.folder.path / "checkpoints")
            if (lineage := self._lineage(name))
        }
        return dict(sorted(found.items(), key=lambda item: item[1].iteration))

    def start_and_incumbent(self) -> tuple[str, str]:
        warm = (name for name, lineage in self.lineages().items() if not lineage.iteration)
        if decisions := list(filter(None, map(self.decision, self.iterations()))):
            return decisions[0].searched_with, decisions[-1].incumbent
        return (start := next(warm, BASE)), start

    def _lineage(self, name: str) -> Lineage | None:
        path = self.folder.checkpoint(name) / "lineage.json"
        return self.read(path, lambda _: self.folder.lineage(name), keep=True)

    def _status(self, path: Path, is_kind: Callable[[int], bool]) -> os.stat_result | None:
        try:
            if not os.path.realpath(path).startswith(self._root):
                self.skip(path, "is a link that leads out of the folder")
            elif is_kind((status := path.stat()).st_mode):
                return status
            elif is_kind is stat.S_ISREG:
                self.skip(path, "is not a plain file")
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError:
            self.skip(path, "cannot be read")
        return None


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
