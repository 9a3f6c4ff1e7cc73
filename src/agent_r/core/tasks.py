"""Naming tasks."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, cast

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment, Split
from agent_r.core.seeds import digest
from agent_r.core.user_files import read_rows, read_text

_SPLIT = re.compile(r"(train|validation|test)(?::([1-9]\d{0,11}))?")
_RANGE = re.compile(r"(\d{1,12})(?:-(\d{1,12}))?")


class Task(NamedTuple):
    env: str
    id: int

    def __str__(self) -> str:
        return f"{self.env} task {self.id}"


def select_tasks(envs: Iterable[Environment], selection: str) -> list[Task]:
    """The tasks that a selection such as `train:50`, `40,58`, `0-99` or `@FILE` names.

    An item holds for every environment, unless it names one: `webshop/train:50`.
    """
    by_name = {env.name: env for env in envs}
    parts: dict[str, list[tuple[str, str]]] = {name: [] for name in by_name}
    for place, part in _parts(selection):
        name, _, item = part.rpartition("/")
        if name and name not in by_name:
            raise AgentRError(
                f"{place}{part[:40]!r} does not name tasks: the environments are "
                f"{', '.join(by_name)}."
            )
        for each in [name] if name else by_name:
            parts[each].append((place, item))
    tasks = []
    for name, env in by_name.items():
        ids = list(_select(env, parts[name]))
        if parts[name] and not ids:
            raise AgentRError(f"The selection {selection!r} names no task of {name}.")
        tasks += [Task(name, id_) for id_ in ids]
    if not tasks:
        raise AgentRError(f"The selection {selection!r} names no task.")
    return list(dict.fromkeys(tasks))


def _parts(selection: str) -> list[tuple[str, str]]:
    """Each item of the selection, after the place to name if it is wrong."""
    if not selection.startswith("@"):
        lines = [("", selection)]
    elif (path := Path(selection[1:])).suffix.lower() in (".json", ".jsonl"):
        lines = [(f"{place}: ", str(row)) for place, row in read_rows(path)]
    else:
        numbered = enumerate(read_text(path).split("\n"), 1)
        lines = [(f"{path}, line {number}: ", line.partition("#")[0]) for number, line in numbered]
    return [(place, part) for place, line in lines for part in line.replace(",", " ").split()]


def _select(env: Environment, parts: list[tuple[str, str]]) -> Iterable[int]:
    known = set(env.tasks())
    for place, part in parts:
        if split := _SPLIT.fullmatch(part):
            ids = env.tasks(cast(Split, split[1]))
            # One fixed order, so that `train:50` is part of `train:100` under every seed.
            shuffled = sorted(ids, key=lambda id_: digest(env.name, id_))
            yield from sorted(shuffled[: int(split[2] or len(ids))])
        elif (span := _RANGE.fullmatch(part)) and int(span[1]) <= int(span[2] or span[1]):
            for id_ in range(int(span[1]), int(span[2] or span[1]) + 1):
                if id_ not in known:
                    raise AgentRError(
                        f"{place}{env.name} has no task {id_}. "
                        f"Its ids run from {min(known)} to {max(known)}."
                    )
                yield id_
        else:
            raise AgentRError(
                f"{place}{part[:40]!r} does not name tasks. "
                "Use train, validation, test, train:50, 40,58, 0-99 or @FILE."
            )


def refuse_test_tasks(envs: Iterable[Environment], tasks: Iterable[Task], purpose: str) -> None:
    held_out = {Task(env.name, id_) for env in envs for id_ in env.tasks("test")}
    for task in tasks:
        if task in held_out:
            raise AgentRError(
                f"{task} is a test task, and test tasks are never used for {purpose}. "
                "Name others, such as `train`."
            )
