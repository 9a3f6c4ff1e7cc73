"""A checkpoint played as a LoRA adapter, on a vLLM or SGLang server that its user runs."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.protocols import Completion, Request
from agent_r.models.http import Refusal
from agent_r.models.served import ServedModel
from agent_r.models.server_settings import Adapter
from agent_r.models.settings import ModelSettings

_UNLOAD_SECONDS = 2


class _Engine(NamedTuple):
    routes: str
    model_field: str
    needs: str


_ENGINES = {
    "vllm": _Engine(
        "",
        "{adapter}",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora and --max-lora-rank {rank} or more",
    ),
    # SGLang answers from the base weights for any name without the colon.
    "sglang": _Engine(
        "../",
        "base:{adapter}",
        "--enable-lora, --lora-target-modules all and --max-lora-rank {rank} or more",
    ),
}


class AdaptedModel(ServedModel):
    """With no adapter it is the base model, on a server that has been seen to take them."""

    _adapter: Adapter | None = None

    @classmethod
    async def open(
        cls, settings: ModelSettings, weights: str | None, adapter: Adapter | None
    ) -> AdaptedModel:
        model = await cls.connect(settings, weights, as_trained=True)
        try:
            await model._take(adapter)
        except BaseException:
            await model.close()
            raise
        return model

    async def sample(self, request: Request) -> Completion:
        loads = self._loads
        try:
            return await super().sample(request)
        except AgentRError:
            await self._load()  # a server that was restarted has forgotten it
            if self._loads == loads:
                raise
        return await super().sample(request)

    async def close(self) -> None:
        if self._adapter:
            with suppress(AgentRError, Outage, Refusal, TimeoutError):
                async with asyncio.timeout(_UNLOAD_SECONDS):
                    route = f"{self._engine.routes}unload_lora_adapter"
                    await self._server.instruct(route, {"lora_name": self._adapter.name})
        await super().close()

    async def _take(self, adapter: Adapter | None) -> None:
        if self.owner not in _ENGINES:
            raise AgentRError(
                f"server.adapters needs vLLM or SGLang, and {self._server.url} shows itself as "
                "neither. Unset it to play checkpoints in this process, or use server.command."
            )
        self._engine, self._loading, self._loads = _ENGINES[self.owner], asyncio.Lock(), 0
        self._route = f"{self._engine.routes}load_lora_adapter"
        if not await self._takes_adapters():
            needs = self._engine.needs.format(rank="(train.lora_rank x iterations)")
            raise AgentRError(f"{self._server.url} takes no adapters. Start it with {needs}.")
        if adapter:
            self._adapter, self.identity = adapter, f"{self.identity}+{adapter.name}"
            self._name = self._engine.model_field.format(adapter=adapter.name)
            await self._load()

    async def _takes_adapters(self) -> bool:
        """vLLM has the route only if it does. SGLang always has, but tells its settings."""
        try:
            asked = self._route if self.owner == "vllm" else "../server_info"
            return bool((await self._server.call(asked)).get("enable_lora"))
        except Refusal as refusal:
            return refusal.status != 404  # a route for POST refuses GET with 405

    async def _load(self) -> None:
        """What counts is the list afterwards, since another worker may have been first."""
        async with self._loading:
            if not (adapter := self._adapter) or await self._is_listed(adapter):
                return
            answer = "it does not list the adapter"
            try:
                body = {"lora_name": adapter.name, "lora_path": adapter.path}
                await self._server.instruct(self._route, body)
            except (Refusal, Outage) as failure:
                answer = str(failure)
            if not await self._is_listed(adapter):
                raise AgentRError(
                    f"{self._server.url} did not load {adapter.path} ({answer}). It must be able "
                    f"to read that path, and needs {self._engine.needs.format(rank=adapter.rank)}."
                )
            self._loads += 1

    async def _is_listed(self, adapter: Adapter) -> bool:
        try:
            cards = await self._server.models(self._settings.retries)
        except Refusal as refusal:
            raise Outage(f"{self._server.url} no longer lists its models ({refusal})") from None
        return any(card.get("id") == adapter.name for card in cards)
