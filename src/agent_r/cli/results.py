"""Results on standard output."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from agent_r.cli.tables import print_csv, print_markdown, print_text
from agent_r.cli.text import printable
from agent_r.core.examples import Example
from agent_r.evaluate.scores import Score
from agent_r.report.comparison import Difference
from agent_r.runs.files import as_json
from agent_r.runs.records import Iteration, Reported, Summary
from agent_r.settings import flatten

_TOO_LONG_TO_LIST = ("lineage.example_ids", "lineage.settings", "lineage.training.losses")


def show(result: object, in_json: bool) -> None:
    if in_json:
        print(json.dumps(as_json(result)))
        return
    print_text(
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
    print_text([heads, *map(_iteration_row, summary.iterations)])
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
    print_text([heads, _score_row(start, summary.start), _score_row("final", summary.final)])
    if len(summary.start.by_env) > 1:
        print()
        print_text([["Environment", "start", "final"], *_environment_rows(summary)])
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
    print(printable(f"Report: {summary.report}"))


def show_report(reported: Reported) -> None:
    print(printable(f"Report: {reported.path} ({reported.bytes / 1e6:.1f} MB)"))
    if left_out := [f"{count} {kind}" for kind, count in reported.left_out.items() if count]:
        print(f"Left out: {', '.join(left_out)}. Raise --max-mb, or use `agent-r view`.")
    for path, why in reported.unread.items():
        print(printable(f"Not shown: {path} {why}."), file=sys.stderr)


def show_differences(rows: Sequence[Difference], format: str) -> None:
    if format == "csv":
        cells = [_difference_cells(row) for row in rows]
        print_csv([list(cells[0]), *(list(row.values()) for row in cells)])
        return
    heads = ["Tasks", "Environment", "Baseline", "Compared", "Pairs", "Before", "After"]
    table = [[*heads, "Difference", "95% interval"], *map(_difference_row, rows)]
    (print_markdown if format == "markdown" else print_text)(table)


def _difference_cells(row: Difference) -> dict[str, str | float]:
    cells = asdict(row)
    cells.update(env=row.env or "all", low=row.interval[0], high=row.interval[1])
    del cells["interval"]
    return {name: round(v, 4) if isinstance(v, float) else v for name, v in cells.items()}


def _difference_row(row: Difference) -> list[str]:
    sides = [(row.baseline, row.baseline_checkpoint), (row.run, row.checkpoint)]
    low, high = row.interval
    return [
        row.tasks,
        row.env or "all",
        *(name if row.run == row.baseline else f"{run} ({name})" for run, name in sides),
        f"{row.pairs} of {row.pairs + row.unpaired}" if row.unpaired else str(row.pairs),
        f"{row.before:.1f}",
        f"{row.after:.1f}",
        f"{row.difference:+.1f}",
        f"{low:+.1f} to {high:+.1f}",
    ]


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


def _environment_rows(summary: Summary) -> Iterable[list[str]]:
    def cell(score: Score, env: str) -> str:
        if env not in score.by_env:
            return "-"
        low, high = score.interval_by_env[env]
        return f"{score.by_env[env]:.1f} ({low:.1f} to {high:.1f})"

    for env in summary.start.by_env:
        yield [env, cell(summary.start, env), cell(summary.final, env)]


def _value(value: object) -> str:
    if isinstance(value, list):
        return " to ".join(map(_value, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
