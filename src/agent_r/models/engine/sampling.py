"""Choosing tokens. Each reply has its own random stream, so batching does not change it."""

import numpy as np
import torch
from torch import Tensor

from agent_r.core.seeds import derive_seed


def uniform_draws(seed: int, replies: int, max_tokens: int) -> np.ndarray:
    """One number for every token that each reply might have."""
    streams = (np.random.default_rng(derive_seed(seed, reply)) for reply in range(replies))
    return np.stack([stream.random(max_tokens, dtype=np.float32) for stream in streams])


def choose_tokens(logits: Tensor, temperatures: list[float], draws: np.ndarray) -> list[list[int]]:
    """For each row of `logits`, the token that each of that row's draws picks."""
    if not any(temperatures):
        return logits.argmax(dim=-1, keepdim=True).expand(-1, draws.shape[1]).tolist()
    heat = torch.tensor(temperatures, device=logits.device)[:, None]
    cumulative = (logits / heat.clamp(min=1e-4)).softmax(dim=-1).cumsum_(dim=-1)
    targets = torch.from_numpy(draws).to(logits.device) * cumulative[:, -1:]
    chosen = torch.searchsorted(cumulative, targets, right=True).clamp_(max=logits.shape[1] - 1)
    if not all(temperatures):
        chosen = torch.where(heat == 0, logits.argmax(dim=-1, keepdim=True), chosen)
    return chosen.tolist()
