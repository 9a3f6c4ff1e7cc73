"""A transformers model in this process."""

import asyncio
from collections.abc import Sequence
from typing import Any

import psutil
import torch

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Completion, Model, Request, Usage
from agent_r.core.turns import Message
from agent_r.models import weights
from agent_r.models.chat_format import ChatFormat
from agent_r.models.cpu_linear import pack_linear_layers
from agent_r.models.engine.job import Job
from agent_r.models.engine.plain import PlainEngine
from agent_r.models.engine.shared import SharedEngine
from agent_r.models.settings import ModelSettings
from agent_r.models.tree_attention import enable_tree_attention

_MOST_CPU_CACHE_BYTES = 4 * 2**30
_TURNS_FOR_CALLERS = 8


class LocalModel(Model):
    def __init__(
        self, network: Any, chat: ChatFormat, settings: ModelSettings, identity: str
    ) -> None:
        self.identity, self._chat = identity, chat
        self.context_tokens = weights.context_of(network, settings)
        declared = network.generation_config.eos_token_id
        ends = [chat.end_of_turn, chat.tokenizer.eos_token_id]
        ends += declared if isinstance(declared, list) else [declared]
        self._stop = {end for end in ends if end is not None}
        self.engine: SharedEngine | PlainEngine
        if shape := enable_tree_attention(network.eval(), self.context_tokens):
            memory = int((settings.cache_gb or 0) * 2**30) or _default_cache_bytes(network.device)
            self.engine = SharedEngine(network, shape, self._stop, memory)
            pack_linear_layers(network)
        else:
            self.engine = PlainEngine(network, self._stop)
        self._pending: dict[Job, asyncio.Future[None]] = {}
        self._driver: asyncio.Task[None] | None = None

    @classmethod
    def load(cls, settings: ModelSettings) -> LocalModel:
        device = weights.choose_device(settings.device)
        chat = ChatFormat.load(settings.name, settings.template_args)
        network = weights.load_network(
            settings.name, device, weights.choose_dtype(settings, device)
        )
        return cls(network, chat, settings, weights.identity_of(settings.name))

    def count_tokens(self, messages: Sequence[Message]) -> int:
        return self._chat.count_tokens(messages)

    async def sample(self, request: Request) -> Completion:
        prompt = self._chat.prompt(request.messages)
        job = Job(
            prompt, request.n, request.temperature, request.max_tokens, request.seed, request.min_p
        )
        self.engine.add(job)
        self._pending[job] = asyncio.get_running_loop().create_future()
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            await self._pending[job]
        finally:
            self._pending.pop(job, None)
            self.engine.cancel(job)
        replies = job.replies()
        texts = [self._chat.decode(ids[:-1] if ids[-1] in self._stop else ids) for ids in replies]
        return Completion(texts, Usage(1, len(prompt), sum(map(len, replies))))

    async def close(self) -> None:
        """Free the memory, which training is about to need."""
        if self._driver:
            await self._driver
        del self.engine
        weights.release_memory()

    async def _drive(self) -> None:
        """Steps run on the event loop itself, so batches do not depend on thread timing."""
        while True:
            for _ in range(_TURNS_FOR_CALLERS):  # lets those just answered join the next pass
                await asyncio.sleep(0)
            awaited = {job: future for job, future in self._pending.items() if not future.done()}
            if not awaited:
                return
            try:
                for job in self.engine.step():
                    if job in awaited:
                        awaited[job].set_result(None)
            except Exception as error:
                if isinstance(error, torch.OutOfMemoryError):
                    error = AgentRError("Out of memory. Lower model.cache_gb or concurrency.")
                for future in awaited.values():
                    future.set_exception(error)


def _default_cache_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    return int(min(psutil.virtual_memory().available // 2, _MOST_CPU_CACHE_BYTES))
