"""The Python interface: one call for each stage."""

__lazy_modules__ = ["agent_r.report.server", "agent_r.report.single_file"]  # from Python 3.15

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agent_r.core.errors import AgentRError, Outage, enough_room
from agent_r.core.examples import Example
from agent_r.core.progress import Progress
from agent_r.core.protocols import Environment, Model
from agent_r.core.scripts import read_prefixes
from agent_r.core.simulator import closing
from agent_r.evaluate.scores import Score
from agent_r.loop import run_loop
from agent_r.report import MAX_MEGABYTES
from agent_r.report.server import Viewer
from agent_r.report.single_file import write_report
from agent_r.runs.approvals import Approvals
from agent_r.runs.folder import RunFolder
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.records import (
    Collection,
    Exported,
    Imported,
    Reported,
    Revision,
    Summary,
    Trained,
)
from agent_r.runs.task_sets import record_tasks
from agent_r.runs.timings import Timed
from agent_r.settings import chosen_values, resolve
from agent_r.stages import collection, evaluation, exporting, importing, revision, training, trial
from agent_r.stages.warm_start import warm_start
from agent_r.stages.workspace import Workspace

AnyPath = str | PathLike[str]


class Run:
    """A run folder, new or old, and the settings to work on it with.

    `settings` may be nested or have dotted keys. It overrides `config`, a TOML file, which
    overrides what the folder has stored. `envs` and `model` are objects of your own, in place of
    those that the settings name.
    """

    def __init__(
        self,
        folder: AnyPath,
        settings: Mapping[str, Any] | None = None,
        *,
        config: AnyPath | None = None,
        envs: Sequence[Environment] = (),
        model: Model | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._folder = RunFolder(Path(folder))
        self._envs, self._model, self._progress = envs, model, progress or Progress()
        given = {"env": [env.name for env in envs]} if envs else {}
        self._chosen = chosen_values(
            Path(config) if config else None, {**given, **(settings or {})}
        )
        stored = manifest.settings if (manifest := self._folder.manifest()) else {}
        self.settings = resolve(stored, self._chosen)
        self._named = set(self._chosen)

    @property
    def path(self) -> Path:
        return self._folder.path

    def loop(self) -> Summary:
        """The whole method, from wherever the folder has got to. It leaves a report there."""
        summary = self._write(run_loop)
        self.report()
        return summary

    def dry_run(self) -> trial.Estimate:
        """Try a few tasks elsewhere, and estimate the whole run. The folder is not touched."""
        with TemporaryDirectory() as scratch:
            return self._moved_to(Path(scratch))._write(trial.estimate)

    def warm_start(self) -> Trained | None:
        """Train on the demonstrations alone, as `loop` and `collect` do first. None without any."""
        lineage = self._folder.lineage(name := self._write(warm_start))
        return Trained(str(self._folder.checkpoint(name)), lineage) if lineage else None

    def collect(self) -> Collection:
        """Grow a tree for each task."""

        async def work(workspace: Workspace) -> Collection:
            tasks = collection.tasks_to_search(workspace)
            record_tasks(self._folder.task_sets, "search", self.settings.tasks, tasks)
            await warm_start(workspace)
            return await collection.collect(workspace, self._folder.open_iteration())

        return self._write(work)

    def revise(self, out: AnyPath | None = None) -> Revision:
        """Turn the latest trees into examples: here, or with other settings in `out`."""
        run = self._branch(out, "trees")
        return run._write(lambda workspace: revision.revise(workspace, run._latest()))

    def train(self, out: AnyPath | None = None) -> Trained:
        """Train a checkpoint on the latest examples: here, or with other settings in `out`."""
        run = self._branch(out, "examples")
        return run._write(lambda workspace: training.train(workspace, run._latest()))

    def evaluate(
        self, from_failures: AnyPath | None = None, prefixes: AnyPath | None = None
    ) -> Score:
        """Score the folder's incumbent: from the start, or after the steps supplied."""

        async def work(workspace: Workspace) -> Score:
            tasks, given = workspace.select(self.settings.eval.tasks), None
            if from_failures:
                given = evaluation.failures_of(workspace, RunFolder(Path(from_failures)))
            elif prefixes:
                given = read_prefixes(Path(prefixes), workspace.envs)
            if given and not (tasks := [task for task in tasks if task in given]):
                raise AgentRError(
                    f"{from_failures or prefixes} has nothing to continue among the tasks "
                    f"{self.settings.eval.tasks!r}. Name its tasks in --tasks."
                )
            if not given:
                record_tasks(self._folder.task_sets, "score", self.settings.eval.tasks, tasks)
            incumbent = self._folder.model_of(self._folder.open_iteration())
            return (await evaluation.evaluate(workspace, incumbent, tasks, "Score", given)).score()

        if from_failures and prefixes:
            raise AgentRError("Continue either failures or prefixes, not both at once.")
        return self._write(work)

    def export(
        self, to: AnyPath, format: str = "messages", iteration: int | None = None
    ) -> Exported:
        """Write the examples of one iteration, or of all, for another trainer."""
        self._folder.require()
        exclude = self.settings.revise.exclude
        with enough_room():
            return exporting.export(self._folder, format, Path(to), iteration, exclude)

    def import_reference(self, path: AnyPath) -> Imported:
        """Bring in trees, rows and evaluation results that the reference implementation wrote."""
        return self._write(lambda workspace: importing.import_reference(workspace, Path(path)))

    def report(self, to: AnyPath | None = None, max_mb: float = MAX_MEGABYTES) -> Reported:
        """Write one offline page that shows the run; by default `report.html` in its folder."""
        return write_report(self.path, Path(to) if to else None, max_mb)

    def view(self, port: int = 0) -> Viewer:
        """Serve the same page on loopback, at the result's `url`, until its `close()`."""
        return Viewer(self.path, port)

    def examples(self) -> Iterator[Example]:
        """Every good and revision example, oldest iteration first."""
        numbers = range(1, self._latest().number + 1)
        return self._folder.examples(numbers, self.settings.revise.exclude)

    def _latest(self) -> IterationFolder:
        return (self._folder.iterations() or [self._folder.iteration(1)])[-1]

    def _branch(self, out: AnyPath | None, inputs: str) -> Run:
        """This run or a new one in `out`, with the settings that made its `inputs` unchanged."""
        settled = ("search", "warm_start", "env_options") + ("revise", "play") * (
            inputs == "examples"
        )
        run = copy(self)
        run.settings = resolve(self._folder.require().settings, self._chosen, settled)
        if out is None:
            return run
        run = run._moved_to(Path(out))
        if not (manifest := run._folder.manifest()):
            self._folder.branch(run._folder, run.settings, self._latest().number, inputs)
        elif run.path != self.path and (manifest.branched_from or {}).get("path") != str(self.path):
            raise AgentRError(f"{run.path} holds another run. Give --out a new or empty folder.")
        return run

    def _moved_to(self, folder: Path) -> Run:
        run = copy(self)
        run._folder = RunFolder(folder)
        run._named = set(Approvals(self.path, self.settings, self._named).granted())
        return run

    def _write[T](self, work: Callable[[Workspace], Awaitable[T]]) -> T:
        approvals = Approvals(self.path, self.settings, self._named)
        progress = Timed(self._progress, self._folder.timings)
        workspace = Workspace(
            self._folder, self.settings, progress, approvals, self._envs, self._model
        )

        async def guarded() -> T:
            try:
                async with closing(workspace.envs.values()):
                    return await work(workspace)
            except Outage as outage:
                raise AgentRError(str(outage)) from outage
            finally:
                await workspace.unload()
                progress.save()

        with enough_room(), self._folder.writing(self.settings):
            approvals.remember()
            return _block_on(guarded())


def _block_on[T](coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # a notebook, whose own event loop occupies this thread
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, coroutine).result()
    # `asyncio.run` would hold Ctrl-C back until the next `await`, and training has none.
    with asyncio.Runner() as runner:
        try:
            return runner.get_loop().run_until_complete(coroutine)
        except KeyboardInterrupt:  # which every task that it passes through would report again
            runner.get_loop().set_exception_handler(lambda *_: None)
            raise
