"""Attention of each token of a pack to its ancestors.

Work grows with tokens times depth, where one mask over the pack would be quadratic. In depth-first
order, a token's ancestors lie in its own block of the pack, or above that block's first token.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from agent_r.models.tree_attention import Attend, additive_mask, attend_in_blocks

_BLOCK_TOKENS_ON_CPU, _BLOCK_TOKENS_ON_ACCELERATOR = 128, 512
_MOST_COPIES_KEPT = 10


def ancestor_attention(depths: list[int], group: int, device: torch.device) -> Attend:
    length = _BLOCK_TOKENS_ON_CPU if device.type == "cpu" else _BLOCK_TOKENS_ON_ACCELERATOR
    columns, visibles = _keys_and_masks(depths, length)
    gathered = torch.tensor(columns, device=device)
    widths = [visible.shape[1] for visible in visibles]
    masks: list[Tensor] = []

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: Any) -> Tensor:
        if not masks:
            masks.extend(additive_mask(visible, group, value) for visible in visibles)
        if len(gathered) <= _MOST_COPIES_KEPT * len(depths):
            return gather_and_attend(query, key, value, scale)
        # Kept for every layer, the gathered ancestors would grow as the square of a row's length.
        return checkpoint(gather_and_attend, query, key, value, scale, use_reentrant=False)

    def gather_and_attend(query: Tensor, key: Tensor, value: Tensor, scale: Any) -> Tensor:
        keys, values = (
            state.to(value.dtype).index_select(2, gathered).split(widths, 2)
            for state in (key, value)
        )
        queries = query.to(value.dtype).split(length * group, 2)
        return attend_in_blocks(queries, keys, values, masks, scale)

    return attend


def _keys_and_masks(depths: list[int], length: int) -> tuple[list[int], list[np.ndarray]]:
    """A block's keys are the ancestors of its first token, and then its own tokens."""
    first = depths[0]  # the trunks' keys come before the pack's own
    path, keys, visibles = list(range(first)), [], []
    for start in range(0, len(depths), length):
        block = depths[start : start + length]
        above = block[0]
        keys += [*path[:above], *range(first + start, first + start + len(block))]
        visible = np.zeros((len(block), above + len(block)), dtype=bool)
        local = np.arange(max(block) + 1)  # the columns of the current path
        for offset, depth in enumerate(block):
            local[depth] = above + offset
            path[depth:] = [first + start + offset]
            visible[offset, local[: depth + 1]] = True
        visibles.append(visible)
    return keys, visibles
