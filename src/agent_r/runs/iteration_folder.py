"""One iteration's trees and examples, a file for each task."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_r.core.examples import Example, Preference
from agent_r.core.tasks import Task
from agent_r.core.tree import Completed, Event, Expanded, Planted, Recombined, RolledOut, Tree
from agent_r.revise.reviser import Revised, Tally
from agent_r.runs.files import (
    append_lines,
    damaged,
    read_last_line,
    read_lines,
    read_record,
    write_lines,
    write_record,
)
from agent_r.runs.records import Iteration


@dataclass(frozen=True)
class _TreeLine:
    planted: Planted | None = None
    expanded: Expanded | None = None
    recombined: Recombined | None = None
    rolled_out: RolledOut | None = None
    completed: Completed | None = None


@dataclass(frozen=True)
class _RevisedLine:
    tally: Tally | None = None
    following: int = 0
    """Beside the tally: how many lines follow, so that a file cut short is noticed."""
    example: Example | None = None
    preference: Preference | None = None


_FIELDS = {
    Planted: "planted",
    Expanded: "expanded",
    Recombined: "recombined",
    RolledOut: "rolled_out",
    Completed: "completed",
}


@dataclass(frozen=True)
class IterationFolder:
    path: Path
    number: int

    def decision(self) -> Iteration | None:
        return read_record(self.path / "decision.json", Iteration)

    def record(self, decision: Iteration) -> None:
        write_record(self.path / "decision.json", decision)

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def tasks(self, kind: str) -> list[Task]:
        """Those with a file among the `trees`, the `examples` or the `imported` examples."""
        paths = self.path.glob(f"{kind}/*/[!.]*.jsonl")
        return sorted(Task(path.parent.name, int(path.stem)) for path in paths)

    def tree(self, task: Task) -> Tree | None:
        return self.tree_from(task, self.events(task))

    def events(self, task: Task) -> list[Event]:
        lines = read_lines(self._file("trees", task), _TreeLine)
        return [next(filter(None, vars(line).values()), None) for line in lines]  # type: ignore[misc]

    def tree_from(self, task: Task, events: Sequence[Event]) -> Tree | None:
        """Reads no file, so it works on a machine that was only sent the events."""
        path = self._file("trees", task)
        try:
            return Tree(events[0], events[1:]) if events else None  # type: ignore[arg-type]
        except AttributeError, IndexError:
            raise damaged(str(path)) from None

    def totals(self, task: Task) -> Completed | None:
        """None until the task's tree is complete."""
        line = read_last_line(self._file("trees", task), _TreeLine, b'{"completed"')
        return line.completed if line else None

    def complete_trees(self) -> dict[Task, Completed]:
        return {task: totals for task in self.tasks("trees") if (totals := self.totals(task))}

    def add_events(self, task: Task, events: Iterable[Event], anew: bool = False) -> None:
        lines = [_TreeLine(**{_FIELDS[type(event)]: event}) for event in events]  # type: ignore[arg-type]
        (write_lines if anew else append_lines)(self._file("trees", task), lines)

    def store(self, task: Task, revised: Revised, kind: str = "examples") -> None:
        lines = [_RevisedLine(example=example) for example in revised.examples]
        lines += [_RevisedLine(preference=preference) for preference in revised.preferences]
        write_lines(self._file(kind, task), [_RevisedLine(revised.tally, len(lines)), *lines])

    def tally(self, task: Task, kind: str = "examples") -> Tally | None:
        return next((line.tally for line in read_lines(self._file(kind, task), _RevisedLine)), None)

    def examples_of(self, task: Task, kind: str = "examples") -> Iterator[Example]:
        return (line.example for line in self._revised(kind, task) if line.example)

    def examples(self) -> Iterator[Example]:
        for kind in ("examples", "imported"):
            for task in self.tasks(kind):
                yield from self.examples_of(task, kind)

    def preferences(self) -> Iterator[Preference]:
        for task in self.tasks("examples"):
            lines = self._revised("examples", task)
            yield from (line.preference for line in lines if line.preference)

    def _revised(self, kind: str, task: Task) -> list[_RevisedLine]:
        lines = list(read_lines(path := self._file(kind, task), _RevisedLine))
        if path.exists() and (not lines or len(lines) <= lines[0].following):
            raise damaged(str(path))
        return lines

    def _file(self, kind: str, task: Task) -> Path:
        return self.path / kind / task.env / f"{task.id}.jsonl"
