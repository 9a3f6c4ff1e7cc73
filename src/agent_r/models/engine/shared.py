"""The engine for full-attention models: all requests in one pass, each prefix computed once."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent_r.core.errors import AgentRError
from agent_r.models.engine.attention import in_batches, job_by_job
from agent_r.models.engine.job import Feed, Job
from agent_r.models.engine.prefix_cache import TOKEN_AXIS, PrefixCache
from agent_r.models.engine.sampling import choose_tokens
from agent_r.models.tree_attention import Attend, logits_at

_WORTH_WAITING_FOR = 16


class Pace(NamedTuple):
    prompt_tokens_a_pass: int
    prompt_tokens_a_job: int
    """Attention skips what lies after the chunk, so short chunks are cheap."""
    attention: Callable[[Tensor, dict[Job, Feed], int], Attend]


ON_CPU = Pace(1024, 256, job_by_job)
ON_ACCELERATOR = Pace(8192, 1024, in_batches)


class SharedEngine:
    """Half of the memory is a workspace with one region a running job, half the prefix cache."""

    def __init__(
        self, network: Any, shape: tuple[int, int, int, int], stop: Collection[int], memory: int
    ) -> None:
        layers, heads, width, self._group = shape
        self._network, self._stop = network, stop
        self._token_bytes = layers * 2 * heads * width * network.dtype.itemsize
        slots = memory // self._token_bytes // 2
        self._workspace = torch.empty(
            (layers, 2, heads, slots, width), dtype=network.dtype, device=network.device
        )
        self.pace = ON_CPU if self._workspace.is_cpu else ON_ACCELERATOR
        self.cache = PrefixCache(slots)
        self.computed_tokens = 0
        self._waiting: list[Job] = []
        self._running: list[Job] = []

    def add(self, job: Job) -> None:
        if job.size > self._workspace.shape[TOKEN_AXIS]:
            needed = 2 * job.size * self._token_bytes / 2**30
            raise AgentRError(f"A request needs model.cache_gb of at least {needed:.3g}. Raise it.")
        self._waiting.append(job)

    def cancel(self, job: Job) -> None:
        for jobs in (self._waiting, self._running):
            if job in jobs:
                jobs.remove(job)

    @torch.inference_mode()
    def step(self) -> list[Job]:
        """Schedule, run one forward pass, and return the jobs that it finished."""
        self._admit()
        feeds = self._schedule()
        chosen = iter(self._run(feeds))
        for job, feed in feeds.items():
            if not job.live[0].tokens:
                self._remember(job, [], [])
            if feed.draws:
                job.accept([next(chosen) for _ in feed.draws], self._stop)
        finished = [job for job in feeds if not job.live]
        for job in finished:
            for branch in job.finished:
                self._remember(job, branch.tokens[:-1], branch.slots)
            self._running.remove(job)
        return finished

    def _admit(self) -> None:
        prefilling = [job for job in self._running if not job.decoding]
        backlog = sum(len(job.prompt) - job.prefilled for job in prefilling)
        for job in list(self._waiting):
            if (
                backlog >= self.pace.prompt_tokens_a_pass
                or (start := self._free_region(job.size)) is None
            ):
                return
            # Wait while another job computes a prefix that this one needs.
            ahead = self.cache.known(job.prompt) + _WORTH_WAITING_FOR
            if any(other.prompt[:ahead] == job.prompt[:ahead] for other in prefilling):
                continue
            job.start = start
            job.prefilled = self.cache.copy_prefix(job.prompt[:-1], self._region(job))
            backlog += min(len(job.prompt) - job.prefilled, self.pace.prompt_tokens_a_job)
            prefilling.append(job)
            self._waiting.remove(job)
            self._running.append(job)

    def _free_region(self, size: int) -> int | None:
        start = 0
        for job in sorted(self._running, key=lambda job: job.start):
            if job.start - start >= size:
                break
            start = job.start + job.size
        return start if start + size <= self._workspace.shape[TOKEN_AXIS] else None

    def _schedule(self) -> dict[Job, Feed]:
        chunk = self.pace.prompt_tokens_a_job
        return {
            job: job.feed_replies() if job.decoding else job.feed_prompt(chunk)
            for job in self._running
        }

    def _run(self, feeds: dict[Job, Feed]) -> list[list[int]]:
        tokens: list[int] = []
        positions, wanted, samplings = [], [], []  # type: ignore[var-annotated]
        for job, feed in feeds.items():
            tokens += feed.tokens
            positions += feed.positions
            wanted += range(len(tokens) - len(feed.draws), len(tokens))
            samplings += [job.sampling] * len(feed.draws)
        self.computed_tokens += len(tokens)
        attend = self.pace.attention(self._workspace, feeds, self._group)
        logits = logits_at(self._network, tokens, positions, wanted or [0], attend)
        if not wanted:
            return []
        draws = np.zeros((len(wanted), max(job.n for job in feeds)), dtype=np.float32)
        for row, values in enumerate(draw for feed in feeds.values() for draw in feed.draws):
            draws[row, : len(values)] = values
        return choose_tokens(logits, samplings, draws)

    def _region(self, job: Job) -> Tensor:
        return self._workspace.narrow(TOKEN_AXIS, job.start, job.size)

    def _remember(self, job: Job, reply: list[int], slots: list[int]) -> None:
        tokens = (*job.prompt[: job.prefilled], *reply)
        self.cache.store(tokens, self._region(job), [*range(job.prefilled), *slots])
