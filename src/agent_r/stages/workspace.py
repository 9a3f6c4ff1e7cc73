"""What the stages of one command share: the folder, the environments and the loaded models."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from agent_r.core.actor import Actor
from agent_r.core.concurrency import for_each
from agent_r.core.errors import ModelUnavailable
from agent_r.core.progress import Progress, Share
from agent_r.core.protocols import Environment, Model
from agent_r.core.seeds import derive_seed
from agent_r.core.simulator import Simulator, simulate
from agent_r.core.tasks import Task, select_tasks
from agent_r.envs import load_environments
from agent_r.models import open_model
from agent_r.models.budget import Budget, Metered
from agent_r.models.settings import ModelSettings
from agent_r.runs.approvals import Approvals
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import BASE
from agent_r.settings import Settings


class Workspace:
    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        progress: Progress,
        approvals: Approvals,
        envs: Sequence[Environment] = (),
        model: Model | None = None,
    ) -> None:
        self.folder, self.settings, self.progress = folder, settings, progress
        self.approvals = approvals
        self.envs = load_environments(settings, approvals.require, envs)
        self._own_model = model
        self._budget = Budget(settings.budget)
        self._open: dict[str, tuple[ModelSettings, Model]] = {}
        self._opening = asyncio.Lock()

    def select(self, selection: str) -> list[Task]:
        return select_tasks(self.envs.values(), selection)

    def simulate(self, task: Task) -> AbstractAsyncContextManager[Simulator]:
        return simulate(self.envs[task.env], task.id, self.settings.play.stock_wait)

    def actor(self, model: Model, simulator: Simulator, *purpose: object) -> Actor:
        seed = derive_seed(self.settings.seed, *purpose)
        return Actor(model, simulator, self.settings.play.max_tokens, seed)

    async def each(
        self, stage: str, tasks: Sequence[Task], work: Callable[[Task, Share], Awaitable[None]]
    ) -> dict[str, str]:
        """Work on all tasks at once, and return the causes for those that failed."""

        async def reported(task: Task) -> None:
            await work(task, shares[task])
            shares[task].reach(1)

        if not tasks:
            return {}
        self.progress.begin(stage, len(tasks))
        shares = {task: Share(self.progress) for task in tasks}
        failures = await for_each(tasks, reported, self.settings.concurrency)
        for task, cause in failures.items():
            self.progress.note(f"{task} was left out: {cause}")
        return {str(task): cause for task, cause in sorted(failures.items())}

    def model_settings(self, checkpoint: str) -> ModelSettings:
        if checkpoint == BASE:
            return self.settings.model
        folder = str(self.folder.checkpoint(checkpoint))
        return self.settings.model.model_copy(update={"name": folder, "base_url": None})

    async def model(self, checkpoint: str) -> Model:
        """Loading one checkpoint unloads the one before it."""
        if checkpoint == BASE and self._own_model:
            model = self._own_model
        else:
            model = await self._load("model", self.model_settings(checkpoint))
        if checkpoint == BASE:
            self.folder.pin("model.name", model.identity)
        return Metered(model, self._budget)

    async def critic(self, checkpoint: str) -> Model:
        if not self.settings.critic.name:
            return await self.model(checkpoint)
        model = await self._load("critic", self.settings.critic)
        self.folder.pin("critic.name", model.identity)
        return Metered(model, self._budget)

    @property
    def has_own_model(self) -> bool:
        return self._own_model is not None

    def pin_file(self, setting: str, path: Path) -> None:
        with path.open("rb") as file:
            self.folder.pin(setting, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")

    async def unload(self) -> None:
        while self._open:
            await self._open.popitem()[1][1].close()

    async def _load(self, role: str, settings: ModelSettings) -> Model:
        async with self._opening:
            if role in self._open and self._open[role][0] != settings:
                await self._open.pop(role)[1].close()
            if role not in self._open:
                if settings.base_url and settings.key() and not settings.on_loopback:
                    self.approvals.require(f"{role}.base_url", ModelUnavailable)
                self._open[role] = (settings, await open_model(settings))
            return self._open[role][1]
