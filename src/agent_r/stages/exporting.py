"""Export: examples to a file for another trainer."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path

from agent_r.core.errors import AgentRError
from agent_r.core.tasks import Task
from agent_r.core.tree import Tree
from agent_r.runs.exports import FORMATS, Row, preference_row, reference_row, write_rows
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import Exported


def export(
    folder: RunFolder, name: str, to: Path, iteration: int | None, exclude: list[str]
) -> Exported:
    if name not in FORMATS:
        raise AgentRError(f"Unknown format {name!r}. Choose from: {', '.join(FORMATS)}.")
    if folder.owns(to := to.expanduser().resolve()) or to.is_dir():
        raise AgentRError(
            f"{to} is a folder or one of the run's own files. Give --to another name."
        )
    last = iteration or max((each.number for each in folder.iterations()), default=0)
    numbers = range(iteration or 1, last + 1)

    @lru_cache(maxsize=1)
    def tree(number: int, task: Task) -> Tree | None:
        return folder.iteration(number).tree(task)

    examples = folder.examples(numbers, exclude)
    rows: Iterable[Row]
    if convert := FORMATS[name].rows:
        rows = chain.from_iterable(map(convert, examples))
    elif name == "reference":
        rows = (reference_row(e, tree(e.iteration, Task(e.env, e.task))) for e in examples)
    else:
        rows = map(preference_row, folder.preferences(numbers))
    if (first := next(rows := iter(rows), None)) is None:
        raise AgentRError(
            f"{folder.path} holds nothing to export as {name}. Run `agent-r revise` first; "
            "if it keeps nothing, it says what to try."
        )
    return Exported(write_rows(to, chain([first], rows)), str(to), FORMATS[name].trainer_settings)
