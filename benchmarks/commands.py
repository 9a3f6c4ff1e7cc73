"""Each command on a small input, beside its Python call. The difference is the cost of starting."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from support.servers import FakeServer

from agent_r import Run, compare
from benchmarks.result import Result

TASKS, HELP_GOAL = "train:10", 0.3


def _seconds(work: Callable, *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _command(*arguments: object) -> None:
    program = Path(sys.executable).with_name("agent-r")
    subprocess.run([program, *map(str, arguments)], check=True, capture_output=True)


def measure(out: Path) -> Iterator[Result]:
    quickest = min(_seconds(_command, "--help") for _ in range(5))
    yield Result("command_help", quickest, HELP_GOAL, "s", "against the goal")
    server = FakeServer()
    with tempfile.TemporaryDirectory() as scratch:
        typed, rows = Path(scratch, "typed"), Path(scratch, "rows.jsonl")
        model = {"name": "fake", "base_url": server.url}
        run = Run(Path(scratch, "called"), {"model": model, "tasks": TASKS, "eval.tasks": TASKS})
        options = ["--out", typed, "--tasks", TASKS, "--model", "fake", "--base-url", server.url]
        for arguments, call in [
            (["collect", *options], run.collect),
            (["revise", typed], run.revise),
            (["export", typed, "--to", rows], lambda: run.export(rows)),
            (["eval", *options], run.evaluate),
            (["report", typed], run.report),
            (["compare", typed, run.path], lambda: compare(typed, run.path)),
        ]:
            called, as_command = _seconds(call), _seconds(_command, *arguments)
            yield Result(f"call_{arguments[0]}", called, as_command, "s", "against the command")
    server.shutdown()
