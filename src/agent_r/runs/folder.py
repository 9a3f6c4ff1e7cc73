"""Where everything of one run lies. Readers need no lock; a second writer is refused."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from agent_r.core.errors import AgentRError
from agent_r.core.examples import Example, Preference, distinct
from agent_r.runs.files import appearing, read_record, write_record
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.manifest import FORMAT, Manifest, library_versions, refuse_changes
from agent_r.runs.records import BASE, Lineage
from agent_r.settings import Settings, resolve

_WORK = {
    "trees": "iterations/*/trees/*/*.jsonl",
    "examples": "iterations/[1-9]*/examples/*/*.jsonl",
    "checkpoints": "checkpoints/[!.]*",
    "episodes": "episodes/*/*.jsonl",
    "decisions": "iterations/*/decision.json",
}


@dataclass(frozen=True)
class _Versioned:
    format: int


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.summary = self.path / "summary.json"
        self.report = self.path / "report.html"
        self.timings = self.path / "timings.json"
        self.task_sets = self.path / "task-sets.json"
        self._manifest = self.path / "run.json"

    def manifest(self) -> Manifest | None:
        try:
            found = read_record(self._manifest, _Versioned)
            if not found or found.format == FORMAT:
                return read_record(self._manifest, Manifest)
        except AgentRError:  # nothing else says what the stored work was made with
            raise AgentRError(f"{self._manifest} is damaged. Mend or restore it.") from None
        raise AgentRError(f"{self.path} has format {found.format}. Upgrade agent-r to read it.")

    def require(self) -> Manifest:
        if not (manifest := self.manifest()):
            raise AgentRError(f"{self.path} is not a run folder. Make one with `agent-r collect`.")
        return manifest

    @contextmanager
    def writing(self, settings: Settings) -> Iterator[None]:
        """Hold the lock, and record `settings` unless they conflict with stored work."""
        if not self._manifest.exists() and any(self.path.glob("[!.]*")):
            raise AgentRError(f"{self.path} holds other files. Give --out a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise AgentRError(
                f"Another command is writing to {self.path}. Wait for it, or use another --out."
            ) from None
        with lock:
            manifest = self.manifest() or Manifest(FORMAT, {})
            refuse_changes(
                resolve(manifest.settings, {}).flat(), settings.flat(), self.stored_work()
            )
            manifest.settings = stored_form(settings)
            manifest.versions = manifest.versions or library_versions()
            write_record(self._manifest, manifest)
            yield

    def stored_work(self) -> list[str]:
        return [kind for kind, pattern in _WORK.items() if any(self.path.glob(pattern))]

    def owns(self, path: Path) -> bool:
        files = (self._manifest, self.summary, self.timings, self.task_sets)
        own = (*files, "iterations", "checkpoints", "episodes")
        return any(path.is_relative_to(self.path / name) for name in own)

    def pin(self, setting: str, identity: str) -> None:
        """Record what a setting's model or file holds, and refuse it if that has changed."""
        manifest = self.require()
        if (before := manifest.identities.get(setting)) != identity:
            if before:
                refuse_changes({setting: before}, {setting: identity}, self.stored_work())
            manifest.identities[setting] = identity
            write_record(self._manifest, manifest)

    def iteration(self, number: int) -> IterationFolder:
        return IterationFolder(self.path / "iterations" / str(number), number)

    def iterations(self) -> list[IterationFolder]:
        numbers = sorted(int(path.name) for path in self.path.glob("iterations/[1-9]*"))
        return [self.iteration(number) for number in numbers]

    def open_iteration(self) -> IterationFolder:
        """The first whose checkpoint has not been judged."""
        return self.iteration(1 + sum(bool(each.decision()) for each in self.iterations()))

    def model_of(self, iteration: IterationFolder) -> str:
        """The name of the checkpoint that searches in `iteration`."""
        if decision := self.iteration(iteration.number - 1).decision():
            return decision.incumbent
        return next((path.name for path in self.path.glob("checkpoints/warm-start-*")), BASE)

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / name

    def lineage(self, name: str) -> Lineage | None:
        return read_record(self.checkpoint(name) / "lineage.json", Lineage)

    def episodes(self, checkpoint: str, variant: str = "plain") -> Path:
        return self.path / "episodes" / checkpoint / f"{variant}.jsonl"

    def examples(self, numbers: range, exclude: list[str]) -> Iterator[Example]:
        """In a stable order, and each only once."""
        found = (example for number in numbers for example in self.iteration(number).examples())
        return distinct(found, without=exclude)

    def preferences(self, numbers: range) -> Iterator[Preference]:
        return distinct(row for number in numbers for row in self.iteration(number).preferences())

    def branch(self, target: RunFolder, settings: Settings, number: int, inputs: str) -> None:
        """Start `target` with earlier iterations, and this one's trees or its examples too."""
        manifest, kept = self.require(), ["trees"] + ["examples"] * (inputs == "examples")
        refuse_changes(resolve(manifest.settings, {}).flat(), settings.flat(), kept)
        if any(target.path.glob("*")):
            raise AgentRError(f"{target.path} holds other files. Give --out a new or empty folder.")
        earlier = [self.iteration(before) for before in range(number)]  # 0 is the warm start
        models = {self.model_of(self.iteration(each.number + 1)) for each in earlier} - {BASE}
        sources = [each.path for each in earlier]
        sources += [self.iteration(number).path / kind for kind in kept]
        with appearing(target.path) as partial:
            for source in filter(Path.exists, sources):
                shutil.copytree(source, partial / source.relative_to(self.path))
            for name in models:
                copy = partial / "checkpoints" / name
                shutil.copytree(self.checkpoint(name), copy, copy_function=link_or_copy)
            origin = {"path": str(self.path), "settings": manifest.settings}
            pinned = {k: v for k, v in manifest.identities.items() if k.startswith(_UPSTREAM)}
            manifest = replace(
                manifest, settings=stored_form(settings), identities=pinned, branched_from=origin
            )
            write_record(partial / self._manifest.name, manifest)


_UPSTREAM = ("model.", "warm_start.", "search.")


def stored_form(settings: Settings) -> dict[str, object]:
    """A budget holds for one command, so it is not kept."""
    return settings.model_dump(mode="json", exclude={"budget"})


def link_or_copy(source: str, target: str) -> None:
    """Weights are large and never change, so they are shared where the file system allows."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
