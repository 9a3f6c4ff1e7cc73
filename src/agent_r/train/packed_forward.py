"""The loss of one pack."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from agent_r.models.tree_attention import Attend, additive_mask, attend_in_blocks, logits_at
from agent_r.train.packing import Pack

_BLOCK_TOKENS = 128
_MOST_COPIES_KEPT = 10


def summed_loss(network: Any, pack: Pack, query_group: int | None) -> Tensor:
    """Equal to the sum over the pack's rows, run one by one.

    `query_group` is None for a network without tree attention, whose packs hold one row.
    """
    sources, targets = (list(column) for column in zip(*pack.targets, strict=True))
    device = network.device
    if query_group:
        attend = _ancestor_attention(pack.depths, query_group, device)
        logits = logits_at(network, pack.tokens, pack.depths, sources, attend)
    else:
        tokens = torch.tensor([pack.tokens], device=device)
        logits = network(input_ids=tokens, use_cache=False).logits[0, sources]
    losses = cross_entropy(logits.float(), torch.tensor(targets, device=device), reduction="none")
    return (losses * torch.tensor(list(pack.targets.values()), device=device)).sum()


def _ancestor_attention(depths: list[int], group: int, device: torch.device) -> Attend:
    """Work grows with tokens times depth, where one mask over the pack would be quadratic.

    In depth-first order, a token's ancestors lie in its block or above the block's first token.
    """
    path: list[int] = []
    columns, visibles = [], []
    for start in range(0, len(depths), _BLOCK_TOKENS):
        block = depths[start : start + _BLOCK_TOKENS]
        above = path[: block[0]]
        visible = np.zeros((len(block), len(above) + len(block)), dtype=bool)
        local = np.arange(max(block) + 1)  # the columns of the current path
        for offset, depth in enumerate(block):
            local[depth] = len(above) + offset
            path[depth:] = [start + offset]
            visible[offset, local[: depth + 1]] = True
        columns.append(torch.tensor([*above, *range(start, start + len(block))], device=device))
        visibles.append(visible)
    gathered, widths = torch.cat(columns), [len(column) for column in columns]
    masks: list[Tensor] = []

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: Any) -> Tensor:
        if not masks:
            masks.extend(additive_mask(visible, group, value) for visible in visibles)
        if len(gathered) <= _MOST_COPIES_KEPT * len(depths):
            return gather_and_attend(query, key, value, scale)
        # Kept for every layer, the gathered ancestors would grow as the square of a row's length.
        return checkpoint(gather_and_attend, query, key, value, scale, use_reentrant=False)  # type: ignore[no-any-return]

    def gather_and_attend(query: Tensor, key: Tensor, value: Tensor, scale: Any) -> Tensor:
        keys, values = (
            state.to(value.dtype).index_select(2, gathered).split(widths, 2)
            for state in (key, value)
        )
        queries = query.to(value.dtype).split(_BLOCK_TOKENS * group, 2)
        return attend_in_blocks(queries, keys, values, masks, scale)

    return attend
