"""Attention of each token of a pack to its ancestors.

Work grows with tokens times depth, where one mask over the pack would be quadratic. In depth-first
order, a token's ancestors lie in its own span of the pack, or above that span's first token.
"""

from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention.varlen import varlen_attn
from torch.utils.checkpoint import checkpoint

from agent_r.models.tree_attention import Attend, additive_mask, attend_in_blocks

_BLOCK_TOKENS_ON_CPU, _BLOCK_TOKENS_ON_ACCELERATOR = 128, 512
_MOST_COPIES_KEPT = 10
_CAUSAL = (-1, 0)  # counted back from the last key, where keys outnumber queries


def ancestor_attention(depths: list[int], group: int) -> Attend:
    spans: _Blocks | _Chains | None = None

    def attend(
        layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        nonlocal spans
        spans = spans or (_Chains if _has_flash_kernel(value) else _Blocks)(depths, group, value)
        inputs = (query.to(value.dtype), key.to(value.dtype), value, scale)
        if len(spans.gathered) <= _MOST_COPIES_KEPT * len(depths):
            return spans.attend(*inputs)
        # Kept for every layer, the gathered ancestors would grow as the square of a row's length.
        return checkpoint(spans.attend, *inputs, use_reentrant=False)

    return attend


def _has_flash_kernel(like: Tensor) -> bool:
    if not like.is_cuda or torch.version.hip or like.shape[3] % 8:
        return False
    probe = like.new_empty(1, 1, 1, like.shape[3]).requires_grad_()
    return can_use_flash_attention(SDPAParams(probe, probe, probe, None, 0.0, False, False))


def _keys_by_span(depths: list[int], edges: list[int], device: torch.device) -> list[Tensor]:
    """For each span, the ancestors of its first token, and then its own tokens."""
    first = depths[0]  # the trunks' keys come before the pack's own
    path, keys, widths = list(range(first)), [], []
    for start, end in pairwise(edges):
        keys += [*path[: depths[start]], *range(first + start, first + end)]
        widths.append(depths[start] + end - start)
        for index in range(start, end):
            path[depths[index] :] = [first + index]
    return list(torch.tensor(keys, device=device).split(widths))


class _Blocks:
    """Spans of equal length, each with a mask."""

    def __init__(self, depths: list[int], group: int, like: Tensor) -> None:
        length = _BLOCK_TOKENS_ON_CPU if like.is_cpu else _BLOCK_TOKENS_ON_ACCELERATOR
        edges = [*range(0, len(depths), length), len(depths)]
        keys = _keys_by_span(depths, edges, like.device)
        self.gathered, self._widths = torch.cat(keys), [len(each) for each in keys]
        self._rows = length * group
        self._masks = [
            additive_mask(_visible(depths[start:end]), group, like)
            for start, end in pairwise(edges)
        ]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        keys, values = (
            state.index_select(2, self.gathered).split(self._widths, 2) for state in (key, value)
        )
        return attend_in_blocks(query.split(self._rows, 2), keys, values, self._masks, scale)


def _visible(block: list[int]) -> np.ndarray:
    above = block[0]
    visible = np.zeros((len(block), above + len(block)), dtype=bool)
    path = np.arange(max(block) + 1)  # the columns of the current token's ancestors
    for offset, depth in enumerate(block):
        path[depth] = above + offset
        visible[offset, path[: depth + 1]] = True
    return visible


class _Chains:
    """Spans with no fork need no mask, so the flash kernel takes them all in one call."""

    def __init__(self, depths: list[int], group: int, like: Tensor) -> None:
        forks = [at for at in range(1, len(depths)) if depths[at] != depths[at - 1] + 1]
        edges = [0, *forks, len(depths)]
        keys = _keys_by_span(depths, edges, like.device)
        self.gathered, widths = torch.cat(keys), [len(each) for each in keys]
        self._group = group
        self._query_edges, self._key_edges = (
            torch.tensor(each, dtype=torch.int32, device=like.device)
            for each in (edges, [0, *accumulate(widths)])
        )
        self._longest = max(end - start for start, end in pairwise(edges)), max(widths)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        queries = query[0].unflatten(1, (-1, self._group)).transpose(0, 1).flatten(1, 2)
        keys, values = (
            state[0].transpose(0, 1).index_select(0, self.gathered) for state in (key, value)
        )
        output: Tensor = varlen_attn(  # type: ignore[assignment]
            queries,
            keys,
            values,
            self._query_edges,
            self._key_edges,
            *self._longest,
            scale=scale,
            window_size=_CAUSAL,
            enable_gqa=True,
        )
        by_group = torch.unflatten(output, 1, (-1, self._group))
        return by_group.transpose(0, 1).flatten(1, 2)[None]
