"""The arms of the study, each as a series of runs whose incumbents are to be measured."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_r import Progress, Run
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import Summary
from agent_r.settings import flatten


@dataclass(frozen=True)
class Point:
    arm: str
    seed: int
    iteration: int


@dataclass(frozen=True)
class Arms:
    plan: dict[str, Any]
    out: Path
    progress: Progress

    def points(self) -> Iterator[Point]:
        """One seed of every arm comes before any second seed."""
        rounds = range(1, self.plan["iterations"] + 1)
        yield Point("start", 0, 0)
        arms = self.plan["arms"]
        for seed in sorted({seed for arm in arms.values() for seed in arm["seeds"]}):
            for name in (name for name, arm in arms.items() if seed in arm["seeds"]):
                for number in rounds:
                    yield Point(name, seed, number)
                    if (name, seed) == ("default", 0):  # these need its folder as it is now
                        yield Point("more-demos", 0, number)
                        yield from (Point(a, 0, 1) for a in self.plan["ablations"] if number == 1)

    def reach(self, point: Point) -> tuple[Run, Summary | None]:
        """Do whatever is still needed for `point`. Finished work is not repeated."""
        if point.arm == "start":
            return self._demonstrations_only("start", {}), None
        if point.arm == "more-demos":
            return self._more_demos(point.iteration), None
        if point.arm in self.plan["ablations"]:
            source, _ = self.reach(Point("default", 0, 1))
            Run(source.path, self.plan["ablations"][point.arm]).revise(self.out / point.arm)
            run = Run(self.out / point.arm, progress=self.progress)
            return run, run.loop()
        given = self.plan["arms"][point.arm].get("settings", {})
        given = given | {"seed": point.seed, "iterations": point.iteration}
        run = self._run(f"{point.arm}-{point.seed}", given)
        self._share_warm_start(run)
        return run, run.loop()

    def _run(self, name: str, changes: dict[str, Any]) -> Run:
        settings = dict([*flatten(self.plan["shared"]), *flatten(changes)])
        return Run(self.out / name, settings, progress=self.progress)

    def _demonstrations_only(self, name: str, changes: dict[str, Any]) -> Run:
        run = self._run(name, changes)
        run.warm_start()
        return run

    def _share_warm_start(self, run: Run) -> None:
        start, folder = self.reach(Point("start", 0, 0))[0], RunFolder(run.path)
        with folder.writing(run.settings):
            if not folder.iterations():
                for part in ("iterations", "checkpoints", "episodes"):
                    if (start.path / part).exists():
                        shutil.copytree(start.path / part, run.path / part, dirs_exist_ok=True)

    def _more_demos(self, iteration: int) -> Run:
        """From the warm start, about as many updates as `default` has made by `iteration`."""
        start = self.reach(Point("start", 0, 0))[0]
        default, summary = self.reach(Point("default", 0, iteration))
        names = [each.checkpoint for each in summary.iterations if each.checkpoint]
        updates = sum(len(RunFolder(default.path).lineage(name).training.losses) for name in names)
        warm = start.warm_start()
        an_epoch = len(warm.lineage.training.losses) / start.settings.warm_start.epochs
        epochs = max(1, round(updates / an_epoch))
        changes = {"model.name": warm.checkpoint, "warm_start.epochs": epochs}
        return self._demonstrations_only(f"more-demos-{iteration}", changes)
