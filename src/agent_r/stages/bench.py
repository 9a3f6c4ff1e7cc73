"""Where a task is worked on: the environments and the loaded models of one process."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from agent_r.core.actor import Actor
from agent_r.core.errors import AgentRError, ModelUnavailable
from agent_r.core.protocols import Environment, Model
from agent_r.core.seeds import derive_seed
from agent_r.core.simulator import Simulator, simulate
from agent_r.core.tasks import Task
from agent_r.envs import load_environments
from agent_r.models import open_model
from agent_r.models.budget import Metered
from agent_r.models.settings import ModelSettings
from agent_r.runs.approvals import Approvals
from agent_r.runs.folder import RunFolder
from agent_r.runs.journal import Journalled
from agent_r.runs.records import BASE
from agent_r.settings import Settings
from agent_r.stages.home import Home


class Bench:
    """It may be on another machine, so it takes only paths from `folder`. The rest is `home`'s."""

    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        approvals: Approvals,
        envs: Sequence[Environment],
        model: Model | None,
        home: Home,
    ) -> None:
        self.folder, self.settings, self.approvals, self.home = folder, settings, approvals, home
        self.envs = load_environments(settings, approvals.require, envs)
        self._own_model = model
        self._open: dict[str, tuple[str, Model]] = {}
        self._unavailable: set[str] = set()
        self._opening = asyncio.Lock()

    def simulate(self, task: Task) -> AbstractAsyncContextManager[Simulator]:
        play = self.settings.play
        return simulate(self.envs[task.env], task.id, play.stock_wait, play.nearest_action)

    def actor(self, model: Model, simulator: Simulator, *purpose: object) -> Actor:
        seed = derive_seed(self.settings.seed, *purpose)
        return Actor(model, simulator, self.settings.play.max_tokens, seed)

    def journalled(self, model: Model, path: Path) -> Model:
        return Journalled(model, path, self.home.journals)

    def model_settings(self, checkpoint: str) -> ModelSettings:
        if checkpoint == BASE:
            return self.settings.model
        folder = str(self.folder.checkpoint(checkpoint))
        return self.settings.model.model_copy(update={"name": folder, "base_url": None})

    async def model(self, checkpoint: str) -> Model:
        """Loading one checkpoint unloads the one before it."""
        async with self._opening:
            return await self._loaded("model", checkpoint)

    async def model_if_any(self, checkpoint: str, otherwise: str) -> Model | None:
        """Tries once. If there is none, the user is told what happens `otherwise`."""
        async with self._opening:
            try:
                if checkpoint not in self._unavailable:
                    return await self._loaded("model", checkpoint)
            except ModelUnavailable as error:
                self._unavailable.add(checkpoint)
                self.home.note_once(f"{otherwise} until a model is at hand. {error}")
        return None

    async def critic(self, checkpoint: str) -> Model:
        if not self.settings.critic.name:
            return await self.model(checkpoint)
        async with self._opening:
            return await self._loaded("critic", BASE)

    async def unload(self) -> None:
        for role in list(self._open):
            await self._close(role)

    async def _loaded(self, role: str, checkpoint: str) -> Model:
        if role in self._open and self._open[role][0] != checkpoint:
            await self._close(role)
        if role not in self._open:
            self._open[role] = (checkpoint, model := await self._open_model(role, checkpoint))
            try:
                await self.home.confirm(role, checkpoint, model.identity)
            except BaseException:
                await self._close(role)
                raise
        model, limits = self._open[role][1], self.settings.budget
        return Metered(model, self.home.budget) if limits.requests or limits.tokens else model

    async def _close(self, role: str) -> None:
        if (model := self._open.pop(role)[1]) is not self._own_model:
            await model.close()

    async def _open_model(self, role: str, checkpoint: str) -> Model:
        settings, server = self.settings, self.settings.server
        if role == "critic":
            self._guard_key(role, settings.critic)
            return await open_model(settings.critic)
        if checkpoint == BASE and self._own_model:
            return self._own_model
        if server.adapters:
            from agent_r.models.adapters import AdaptedModel

            self.approvals.require("model.base_url", ModelUnavailable)
            adapter = None if checkpoint == BASE else await self.home.adapter(checkpoint)
            weights = server.weights or settings.train.base
            return await AdaptedModel.open(settings.model, weights, adapter)
        model = self.model_settings(checkpoint)
        if checkpoint != BASE and not Path(model.name).is_dir():
            raise AgentRError(
                f"{model.name} is not there. On a cluster, keep the run folder on a file system "
                "that every node has at the same path."
            )
        self._guard_key(role, model)
        if server.command and not server.is_plain_preset and not model.base_url:
            self.approvals.require("server.command", ModelUnavailable)
        return await open_model(model, server)

    def _guard_key(self, role: str, model: ModelSettings) -> None:
        if model.base_url and model.key() and not model.on_loopback:
            self.approvals.require(f"{role}.base_url", ModelUnavailable)
