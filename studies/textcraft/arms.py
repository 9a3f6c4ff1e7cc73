"""The arms of the study, each as a run. None of them plays a test task."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_r import Progress, Run, Usage
from agent_r.core.seeds import digest
from agent_r.runs.folder import RunFolder, link_or_copy
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.timings import read_timings
from agent_r.settings import flatten


@dataclass(frozen=True)
class Point:
    arm: str
    seed: int
    iteration: int


@dataclass(frozen=True)
class Reached:
    """The incumbent at a point, and what has been spent since the warm start."""

    checkpoint: str
    generated_tokens: int = 0
    updates: int = 0
    minutes: float = 0


@dataclass(frozen=True)
class Arms:
    plan: dict[str, Any]
    out: Path
    progress: Progress

    def points(self) -> Iterator[Point]:
        """One seed of every arm comes before any second seed."""
        rounds, arms = range(1, self.plan["iterations"] + 1), self.plan["arms"]
        yield Point("start", 0, 0)
        for seed in sorted({seed for arm in arms.values() for seed in arm["seeds"]}):
            for name in (name for name, arm in arms.items() if seed in arm["seeds"]):
                yield from (Point(name, seed, number) for number in rounds)
            if seed == 0:
                yield from (Point("more-demos", 0, number) for number in rounds)
                yield from (Point(name, 0, 1) for name in self.plan["ablations"])

    def reach(self, point: Point, known_updates: Mapping[Point, int] = {}) -> Reached:
        """Do whatever is still needed for `point`. Finished work is not repeated."""
        if point.arm == "start":
            return Reached(self._start().warm_start().checkpoint)
        if point.arm == "more-demos":
            matched = Point("default", 0, point.iteration)
            updates = known_updates.get(matched) or self.reach(matched).updates
            return self._more_demos(point.iteration, updates)
        ablation = {"settings": self.plan["ablations"].get(point.arm), "shares_first_trees": True}
        arm = self.plan["arms"].get(point.arm, ablation)
        given = arm.get("settings", {}) | {"seed": point.seed, "iterations": point.iteration}
        run = self._run(f"{point.arm}-{point.seed}", given)
        trees = self.first_trees(point.seed) if arm.get("shares_first_trees") else None
        self._begin(run, trees)
        summary, folder = run.loop(), RunFolder(run.path)
        done = summary.iterations
        seconds = sum(each.seconds for each in done)
        if trees:  # they cost each arm that uses them, in time as in tokens
            grower = RunFolder(self.out / f"default-{point.seed}")
            seconds += read_timings(grower.timings)["Iteration 1: search"]
        revising = Usage.total(
            usage
            for each in done
            for usage in (each.revision.critic.usage, each.revision.repair_usage)
        )
        trained = [folder.lineage(each.checkpoint) for each in done if each.checkpoint]
        return Reached(
            summary.checkpoint,
            sum(each.collection.completion_tokens for each in done) + revising.completion_tokens,
            sum(len(lineage.training.losses) for lineage in trained),
            round(seconds / 60, 1),
        )

    def first_trees(self, seed: int = 0) -> IterationFolder:
        first = RunFolder(self.out / f"default-{seed}").iteration(1)
        if not first.decision():
            self.reach(Point("default", seed, 1))
        return first

    def player(self, checkpoint: str, arm: str, tasks: str) -> Run:
        """A run in which to score `checkpoint`, under the rules of play of its arm."""
        own = self.plan["arms"].get(arm, {}).get("settings", {})
        changes = {"model.name": checkpoint, "warm_start.demonstrations": None, "eval.tasks": tasks}
        changes["env_options.textcraft.max_depth"] = None
        return self._run(f"scores/{digest(checkpoint, tasks)[:8]}", own | changes)

    def _run(self, name: str, changes: dict[str, Any]) -> Run:
        settings = dict([*flatten(self.plan["shared"]), *flatten(changes)])
        return Run(self.out / name, settings, progress=self.progress)

    def _start(self) -> Run:
        return self._run("start", {"eval.tasks": self.plan["shared"]["promote"]["tasks"]})

    def _begin(self, run: Run, trees: IterationFolder | None) -> None:
        """Give a new run the warm start, its validation episodes, and perhaps trees."""
        start, folder = self._start(), RunFolder(run.path)
        with folder.writing(run.settings):
            if folder.iterations():
                return
            start.warm_start()
            start.evaluate()
            for part in ("iterations", "checkpoints", "episodes"):
                shutil.rmtree(run.path / part, ignore_errors=True)
                copy = link_or_copy if part == "checkpoints" else shutil.copy
                shutil.copytree(start.path / part, run.path / part, copy_function=copy)
            if trees:
                shutil.copytree(trees.path / "trees", folder.iteration(1).path / "trees")

    def _more_demos(self, iteration: int, updates: int) -> Reached:
        """From the warm start, the whole epochs that come nearest to `updates`."""
        start = self._start()
        warm = start.warm_start()
        an_epoch = len(warm.lineage.training.losses) / start.settings.warm_start.epochs
        changes = {
            "model.name": warm.checkpoint,
            "warm_start.epochs": max(1, round(updates / an_epoch)),
            "warm_start.learning_rate": start.settings.train.peak_rate,
        }
        run = self._run(f"more-demos-{iteration}", changes)
        trained = run.warm_start()
        seconds = sum(read_timings(RunFolder(run.path).timings).values())
        return Reached(
            trained.checkpoint, 0, len(trained.lineage.training.losses), round(seconds / 60, 1)
        )
