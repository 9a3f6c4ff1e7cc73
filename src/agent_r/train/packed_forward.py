"""The loss of one pack, and its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True)
class Passes:
    network: Any
    query_group: int | None
    """None for a network without tree attention, whose packs hold one row."""
    bfloat16: bool

    def backward(self, pack: Pack, scale: float, above: Sequence[Tensor] = ()) -> float:
        """Add the gradient of `scale` times the loss of `pack` and its branches, and return that.

        `above` holds the keys and values of the trunks that lead to `pack`, by layer.
        """
        states: list[Tensor] = []
        with torch.autocast(self.network.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self.summed_loss(pack, above, states) * scale
        # Each branch runs to its end alone, and leaves in `held` what it owes the trunk.
        held = [state.detach().requires_grad_() for state in states]
        below = sum(self.backward(branch, scale, held) for branch in pack.branches)
        torch.autograd.backward([loss, *states], [None, *(state.grad for state in held)])
        return loss.item() + below

    def summed_loss(self, pack: Pack, above: Sequence[Tensor], states: list[Tensor]) -> Tensor:
        """Equal to the sum over the rows, run one by one. A trunk fills `states`."""
        counts, device = pack.targets or {(0, 0): 0}, self.network.device
        sources, targets = (list(column) for column in zip(*counts, strict=True))
        if self.query_group:
            attend = _ancestor_attention(pack.depths, self.query_group, device)
            if above or pack.branches:
                attend = partial(_after_trunks, attend, above, states if pack.branches else [])
            logits = logits_at(self.network, pack.tokens, pack.depths, sources, attend)
        else:
            tokens = torch.tensor([pack.tokens], device=device)
            logits = self.network(input_ids=tokens, use_cache=False).logits[0, sources]
        wanted, weights = (torch.tensor(x, device=device) for x in (targets, [*counts.values()]))
        return (cross_entropy(logits.float(), wanted, reduction="none") * weights).sum()


def _after_trunks(
    attend: Attend,
    above: Sequence[Tensor],
    states: list[Tensor],
    layer: int,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None,
) -> Tensor:
    state = torch.cat([key, value]).float()  # many branches' gradients are summed in it
    if above:
        state = torch.cat([above[layer], state], dim=2)
    if layer == len(states):  # not again when an activation checkpoint is recomputed
        states.append(state)
    keys, values = state.to(value.dtype).chunk(2)
    return attend(layer, query, keys, values, scale)


def _ancestor_attention(depths: list[int], group: int, device: torch.device) -> Attend:
    """Work grows with tokens times depth, where one mask over the pack would be quadratic.

    In depth-first order, a token's ancestors lie in its block or above the block's first token.
    """
    first = depths[0]  # the trunks' keys come before the pack's own
    path = list(range(first))
    columns, visibles = [], []
    for start in range(0, len(depths), _BLOCK_TOKENS):
        block = depths[start : start + _BLOCK_TOKENS]
        above = path[: block[0]]
        visible = np.zeros((len(block), len(above) + len(block)), dtype=bool)
        local = np.arange(max(block) + 1)  # the columns of the current path
        for offset, depth in enumerate(block):
            local[depth] = len(above) + offset
            path[depth:] = [first + start + offset]
            visible[offset, local[: depth + 1]] = True
        own = range(first + start, first + start + len(block))
        columns.append(torch.tensor([*above, *own], device=device))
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
