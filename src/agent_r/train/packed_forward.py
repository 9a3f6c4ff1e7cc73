"""The loss of one pack, and its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from agent_r.models.tree_attention import Attend, logits_at
from agent_r.train.ancestor_attention import ancestor_attention
from agent_r.train.packing import Pack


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
            attend = ancestor_attention(pack.depths, self.query_group, device)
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
