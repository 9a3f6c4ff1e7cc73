"""Results on standard output."""

import json
import textwrap
from collections.abc import Iterable, Sequence

from agent_r.cli.text import printable
from agent_r.core.examples import Example
from agent_r.evaluate.scores import Score
from agent_r.runs.files import as_json
from agent_r.runs.records import Iteration, Summary
from agent_r.settings import flatten

_TOO_LONG_TO_LIST = ("lineage.example_ids", "lineage.settings", "lineage.training.losses")


def show(result: object, in_json: bool) -> None:
    if in_json:
        print(json.dumps(as_json(result)))
        return
    _table(
        [key, _value(value)]
        for key, value in flatten(as_json(result))
        if value is not None and not key.startswith(_TOO_LONG_TO_LIST)
    )


def show_summary(summary: Summary, examples: Iterable[Example]) -> None:
    revisions = (example for example in examples if example.kind == "revision")
    if example := min(revisions, key=_how_hard_to_read, default=None):
        _show_example(example)
    print()
    heads = ["Iteration", "Solved", "Examples", "Validation", "Checkpoint"]
    _table([heads, *map(_iteration_row, summary.iterations)])
    print()
    start = "start (after the warm start)" if summary.warm_start else "start"
    heads = [
        f"{summary.start.episodes} tasks",
        "Score",
        "95% interval",
        "Loops",
        "Recovers",
        "Errors",
    ]
    _table([heads, _score_row(start, summary.start), _score_row("final", summary.final)])
    if gain := summary.gain:
        low, high = gain.interval
        print(
            f"\nPaired change: {gain.difference:+.1f} points "
            f"(95% interval {low:+.1f} to {high:+.1f})"
        )
    else:
        print("\nNo checkpoint was promoted, so there is no gain to report.")
    if summary.advice and summary.iterations[0].checkpoint:
        print(f"The loop stopped early. {summary.advice}")
    print(printable(f"Checkpoint: {summary.checkpoint}"))


def _how_hard_to_read(example: Example) -> tuple[int, int]:
    return abs(len(example.turns) - 4), len(example.opening.observation)


def _show_example(example: Example) -> None:
    print(f"\nA revision example ({example.env} task {example.task}):\n")
    parts = [("task", example.opening.observation)]
    for turn in example.turns:
        parts += [
            ("TRAINED" if turn.loss else "context", turn.reply),
            ("", f"> {turn.outcome.observation}"),
        ]
    for label, text in parts:
        print(f"  {label:<9}" + textwrap.indent(printable(text), " " * 11).lstrip())


def _iteration_row(iteration: Iteration) -> list[str]:
    validation, trees = iteration.validation, iteration.collection
    return [
        str(iteration.number),
        f"{trees.solved} of {trees.trees}",
        str(iteration.revision.examples),
        f"{validation.before:.1f} -> {validation.after:.1f}" if validation else "-",
        "promoted" if iteration.promoted else "rejected" if iteration.checkpoint else "not trained",
    ]


def _score_row(name: str, score: Score) -> list[str]:
    low, high = score.interval
    recovery = "-" if score.recovery_rate is None else f"{score.recovery_rate:.0%}"
    figures = [f"{score.score:.1f}", f"{low:.1f} to {high:.1f}", f"{score.loop_rate:.0%}", recovery]
    return [name, *figures, str(score.errors)]


def _value(value: object) -> str:
    if isinstance(value, list):
        return " to ".join(map(_value, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _table(rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
