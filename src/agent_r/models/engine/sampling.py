"""Choosing tokens. Each reply has its own random stream, so batching does not change it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent_r.core.seeds import derive_seed

_ROWS_IN_CPU_CACHE = 8


class Sampling(NamedTuple):
    temperature: float
    min_p: float = 0.0


def uniform_draws(seed: int, replies: int, max_tokens: int) -> np.ndarray:
    """One number for every token that each reply might have."""
    streams = (np.random.default_rng(derive_seed(seed, reply)) for reply in range(replies))
    return np.stack([stream.random(max_tokens, dtype=np.float32) for stream in streams])


def choose_tokens(logits: Tensor, samplings: list[Sampling], draws: np.ndarray) -> list[list[int]]:
    """For each row of `logits`, the token that each of that row's draws picks."""
    how = torch.tensor(samplings, dtype=torch.float32, device=logits.device)
    uniforms = torch.from_numpy(draws).to(logits.device)
    rows = _ROWS_IN_CPU_CACHE if logits.is_cpu else len(logits)
    parts = zip(logits.split(rows), how.split(rows), uniforms.split(rows), strict=True)
    return torch.cat([_choose(*part) for part in parts]).tolist()


def _choose(logits: Tensor, how: Tensor, draws: Tensor) -> Tensor:
    heat, min_p = how.split(1, dim=1)
    if not heat.any():
        return logits.argmax(dim=-1, keepdim=True).expand_as(draws)
    chances = (logits / heat.clamp(min=1e-4)).softmax(dim=-1)
    if min_p.any():
        chances.masked_fill_(chances < min_p * chances.amax(dim=-1, keepdim=True), 0)
    cumulative = chances.cumsum_(dim=-1)
    chosen = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True)
    chosen.clamp_(max=logits.shape[1] - 1)
    return chosen if heat.all() else chosen.where(heat > 0, logits.argmax(dim=-1, keepdim=True))
