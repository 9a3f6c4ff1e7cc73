"""Each stage's time and peak memory, at 70 trees and at 7,000.

The baseline is the small run's time, scaled up in proportion, so a ratio near 1 is linear growth.
"""

import multiprocessing
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from support.players import TEXTCRAFT, Scripted

from agent_r import Run
from agent_r.envs.textcraft import TextCraft
from benchmarks.result import MODEL, Result

SMALL, LARGE = 70, 7000
GOALS = TEXTCRAFT.tasks("train")[100:170]
SETTINGS = {"search.wins": 6, "revise": {"critic": "value", "max_revisions": 55}}
STAGES = ("collect", "revise", "export", "import", "train", "eval")


class Endless(TextCraft):
    """The same goals over and over, under new ids and so with new random draws."""

    def tasks(self, split=None):
        return range(LARGE) if split in (None, "train") else []

    def start(self, task):
        game = super().start(GOALS[task % len(GOALS)])
        game.observation = f"Order {task}. {game.observation}"
        return game

    def recognise(self, observation):
        return int(re.search(r"Order (\d+)", observation)[1])


class _TrainingBegan(BaseException):
    pass


def prepare_training(run: Run) -> str:
    """Up to the first update. From there on, time is the network's: see `train_vs_flat`."""
    stopping = patch("agent_r.train.trainer.Trainer._update", side_effect=_TrainingBegan)
    with stopping, suppress(_TrainingBegan):
        run.train()
    return "up to the first update"


def reference_files(folder: Path, trees: int) -> Path:
    """The small run's rows over and over, under new ids. One file would be too large to import."""
    (files := folder.with_name(f"{trees}-reference")).mkdir()
    Run(folder.with_name(str(SMALL))).export(first := files / "0.jsonl", "reference")
    parts = re.split(r"(?<=Order )(\d+)", first.read_text())
    for shift in range(SMALL, trees, SMALL):
        shifted = (str(int(part) + shift) if at % 2 else part for at, part in enumerate(parts))
        (files / f"{shift}.jsonl").write_text("".join(shifted))
    return files


def run_stage(stage: str, folder: str, trees: int) -> tuple[float, float, str]:
    model, tasks = Scripted(mistakes=0.75, remember=False), f"0-{trees - 1}"
    run = Run(
        folder, SETTINGS | {"tasks": tasks, "eval.tasks": tasks}, envs=[Endless()], model=model
    )
    other = Run(f"{folder}-imported", {"train.base": MODEL}, envs=[Endless()])
    theirs = reference_files(Path(folder), trees) if stage == "import" else None
    work = {
        "collect": lambda: f"{run.collect().nodes} nodes",
        "revise": lambda: f"{run.revise().examples} examples",
        "export": lambda: f"{run.export(Path(folder, 'rows.jsonl')).rows} rows",
        "import": lambda: f"{other.import_reference(theirs).examples} examples",
        "train": lambda: prepare_training(other),
        "eval": lambda: f"{run.evaluate().episodes} episodes",
    }
    began = time.perf_counter()
    made = work[stage]()
    return (
        time.perf_counter() - began,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        made,
    )


def measure(out: Path) -> Iterator[Result]:
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        for stage in STAGES:
            (small, _, _), (large, megabytes, made) = (
                fresh.submit(run_stage, stage, f"{folder}/{trees}", trees).result()
                for trees in (SMALL, LARGE)
            )
            notes = f"{made} in {megabytes:.0f} MB; {small:.2f} s for {SMALL} trees"
            yield Result(f"width_{stage}", large, small * LARGE / SMALL, "s", notes)
