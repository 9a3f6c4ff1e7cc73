"""`task-sets.json`: the ids that each selection stood for, so that readers need no environment."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_r.core.tasks import Task
from agent_r.runs.files import read_record, write_record

Purpose = Literal["search", "score", "promotion"]


@dataclass(frozen=True)
class TaskSet:
    purpose: Purpose
    selection: str
    ids: dict[str, list[int]]
    """By environment."""

    def tasks(self) -> list[Task]:
        return [Task(env, id_) for env, ids in self.ids.items() for id_ in ids]


def read_task_sets(path: Path) -> list[TaskSet]:
    """The latest first."""
    return read_record(path, list[TaskSet]) or []


def record_tasks(path: Path, purpose: Purpose, selection: str, tasks: Iterable[Task]) -> None:
    """Environments that the same selection was used on before stay in its set."""
    ids: dict[str, list[int]] = {}
    for task in tasks:
        ids.setdefault(task.env, []).append(task.id)
    if not ids:
        return
    sets = {(each.purpose, each.selection): each for each in read_task_sets(path)}
    if before := sets.pop((purpose, selection), None):
        ids = before.ids | ids
    write_record(path, [TaskSet(purpose, selection, ids), *sets.values()])
