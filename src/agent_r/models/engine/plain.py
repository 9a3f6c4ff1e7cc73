"""The engine for architectures whose state cannot be shared: `generate`, a request at a time."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from agent_r.models.engine.job import Branch, Job
from agent_r.models.engine.sampling import choose_tokens


class PlainEngine:
    def __init__(self, network: Any, stop: Collection[int]) -> None:
        self._network, self._stop = network, stop
        # Otherwise the checkpoint's own penalties would apply here and not in the shared engine.
        network.generation_config = GenerationConfig(
            eos_token_id=sorted(stop), pad_token_id=min(stop)
        )
        self._waiting: list[Job] = []

    def add(self, job: Job) -> None:
        self._waiting.append(job)

    def cancel(self, job: Job) -> None:
        if job in self._waiting:
            self._waiting.remove(job)

    @torch.inference_mode()
    def step(self) -> list[Job]:
        job = self._waiting.pop(0)

        def force_our_choice(so_far: Tensor, logits: Tensor) -> Tensor:
            draws = job.draws[:, so_far.shape[1] - len(job.prompt), None].copy()
            chosen = torch.tensor(choose_tokens(logits, [job.sampling] * job.n, draws))
            return torch.full_like(logits, -torch.inf).scatter_(1, chosen.to(logits.device), 0)

        prompts = torch.tensor([job.prompt] * job.n, device=self._network.device)
        output = self._network.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=job.max_tokens,
            logits_processor=[force_our_choice],
        )
        for reply, tokens in enumerate(output[:, len(job.prompt) :].tolist()):
            end = next((at + 1 for at, token in enumerate(tokens) if token in self._stop), None)
            job.finished.append(Branch([reply], tokens[:end]))
        return [job]
