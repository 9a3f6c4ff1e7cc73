"""What the stages of one command share: the folder, and the benches that tasks are worked on."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_r.cluster import despite_lost_workers
from agent_r.core.concurrency import for_each
from agent_r.core.errors import AgentRError
from agent_r.core.progress import Progress, Share
from agent_r.core.protocols import Environment, Model
from agent_r.core.tasks import Task, select_tasks
from agent_r.runs.approvals import Approvals
from agent_r.runs.files import file_digest
from agent_r.runs.folder import RunFolder
from agent_r.settings import Settings
from agent_r.stages.bench import Bench
from agent_r.stages.home import Home

if TYPE_CHECKING:
    from agent_r.cluster.pool import Pool

type Job[T] = Callable[[Bench, Any], Awaitable[T]]
"""Is given a bench and a function to report to. It can be pickled, and touches no run folder."""


class Workspace(Bench):
    """The bench of the command's own process. With `ray_address`, jobs go to others."""

    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        progress: Progress,
        approvals: Approvals,
        envs: Sequence[Environment] = (),
        model: Model | None = None,
    ) -> None:
        _check_server(settings)
        home = Home(folder, settings.budget, progress)
        super().__init__(folder, settings, approvals, envs, model, home)
        self.progress, self._own_envs = progress, envs
        self._pool: Pool | None = None

    def select(self, selection: str) -> list[Task]:
        return select_tasks(self.envs.values(), selection)

    async def each(
        self, stage: str, tasks: Sequence[Task], work: Callable[[Task, Share], Awaitable[None]]
    ) -> dict[str, str]:
        """Work on all tasks at once, and return the causes for those that failed."""

        async def reported(task: Task) -> None:
            await despite_lost_workers(partial(work, task, shares[task]))
            shares[task].reach(1)

        if not tasks:
            return {}
        benches = pool.fill() if (pool := self._cluster()) else 1
        self.progress.begin(stage, len(tasks))
        shares = {task: Share(self.progress) for task in tasks}
        failures = await for_each(tasks, reported, self.settings.concurrency * benches)
        self.home.journals.close()
        for task, cause in failures.items():
            self.progress.note(f"{task} was left out: {cause}")
        return {str(task): cause for task, cause in sorted(failures.items())}

    async def perform[T](self, job: Job[T], report: Callable[..., None] | None = None) -> T:
        """Do `job` on some bench. Wherever that is, `report` runs here, and before this returns."""
        pool = self._cluster()
        return await (pool.perform(job, report) if pool else job(self, report))

    async def load(self, checkpoint: str, critic: bool = False) -> None:
        """Make the model, or its critic, ready on every bench."""
        pool, job = self._cluster(), partial(_load, checkpoint, critic)
        await (pool.everywhere(job) if pool else job(self, None))

    @property
    def has_own_model(self) -> bool:
        return self._own_model is not None

    def pin_file(self, setting: str, path: Path) -> None:
        self.folder.pin(setting, f"sha256:{file_digest(path)}")

    async def unload(self) -> None:
        """Workers go too, so that their GPUs are free for training."""
        pool, self._pool = self._pool, None
        try:
            if pool:
                await pool.close()
        finally:
            await super().unload()

    def _cluster(self) -> Pool | None:
        if self.settings.ray_address and not self._pool:
            self.approvals.require("ray_address")
            from agent_r.stages.workers import hire

            self._pool = hire(self, self._own_envs, self._own_model)
        return self._pool


async def _load(checkpoint: str, critic: bool, bench: Bench, _: object) -> None:
    await (bench.critic if critic else bench.model)(checkpoint)


def _check_server(settings: Settings) -> None:
    server, url = settings.server, settings.model.base_url
    if server.command and url:
        raise AgentRError(
            "server.command starts a server, and --base-url names one that is running. "
            "Unset one: --set server.command= or --set model.base_url="
        )
    if (server.adapters or server.weights) and not url:
        raise AgentRError("server.adapters and server.weights are for a server at --base-url.")
    trains_here = settings.train.base and not settings.train.command
    if server.adapters and trains_here and not settings.train.lora_rank:
        raise AgentRError("server.adapters needs LoRA. Set train.lora_rank, to 16 for example.")
