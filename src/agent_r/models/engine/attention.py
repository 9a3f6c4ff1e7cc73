"""Attention for one pass: new state goes into the workspace, and each job reads its own region."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from agent_r.models.engine.job import Feed, Job
from agent_r.models.engine.prefix_cache import TOKEN_AXIS
from agent_r.models.tree_attention import Attend, additive_mask, attend_in_blocks, attend_masked

_MOST_KEYS_GATHERED = 2**17
_FEW_TOKENS = 48
_ALIGNMENT = 16  # or the fused kernel copies the mask in every layer


def job_by_job(workspace: Tensor, feeds: dict[Job, Feed], group: int) -> Attend:
    """On views of the workspace, for the CPU, where a copy costs more than a call."""
    written = _written(workspace, feeds)
    rows = [len(feed.tokens) * group for feed in feeds.values()]
    masks = [additive_mask(feed.visible, group, workspace) for feed in feeds.values()]
    regions = [
        workspace.narrow(TOKEN_AXIS, job.start, feed.visible.shape[1])
        for job, feed in feeds.items()
    ]
    keys, values = (
        list(zip(*(region[:, part : part + 1].unbind() for region in regions), strict=True))
        for part in (0, 1)
    )

    def attend(
        layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        workspace[layer].index_copy_(2, written, torch.cat([key, value]))
        return attend_in_blocks(query.split(rows, 2), keys[layer], values[layer], masks, scale)

    return attend


def in_batches(workspace: Tensor, feeds: dict[Job, Feed], group: int) -> Attend:
    """On padded copies of the regions, for an accelerator, where a call costs more than a copy."""
    written, parts, tokens = _written(workspace, feeds), [], 0
    for job, feed in feeds.items():
        parts.append(_Part(tokens, job.start, feed.visible))
        tokens += len(feed.tokens)
    batches = [_Batch(alike, workspace, group, tokens) for alike in _alike(parts)]

    def attend(
        layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        state = workspace[layer].index_copy_(2, written, torch.cat([key, value]))
        by_token = query.reshape(query.shape[1], tokens, group, -1)
        output = by_token.new_empty(by_token.shape[0], tokens + 1, *by_token.shape[2:])
        for batch in batches:
            batch.attend(by_token, state, scale, output)
        return output[None, :, :tokens].flatten(2, 3)

    return attend


def _written(workspace: Tensor, feeds: dict[Job, Feed]) -> Tensor:
    slots = [job.start + slot for job, feed in feeds.items() for slot in feed.slots]
    return torch.tensor(slots, device=workspace.device)


@dataclass(frozen=True)
class _Part:
    first_token: int
    first_slot: int
    visible: np.ndarray


def _alike(parts: list[_Part]) -> Iterator[list[_Part]]:
    """Short feeds apart from long ones, and the widest first, so that little is padding."""

    def is_short(part: _Part) -> bool:
        return len(part.visible) <= _FEW_TOKENS

    ordered = sorted(parts, key=lambda part: (is_short(part), -part.visible.shape[1]))
    for _, same_kind in groupby(ordered, is_short):
        left = list(same_kind)
        while left:
            count = max(1, _MOST_KEYS_GATHERED // left[0].visible.shape[1])
            yield left[:count]
            left = left[count:]


class _Batch:
    """Padding reads a job's first slot, since one that was never written may hold NaN."""

    def __init__(self, parts: list[_Part], workspace: Tensor, group: int, spare: int) -> None:
        """Rows of padding write their output to the token `spare`."""
        lengths, widths = np.array([part.visible.shape for part in parts]).T[..., None]
        rows = np.arange(lengths.max())
        columns = np.arange(-(-int(widths.max()) // _ALIGNMENT) * _ALIGNMENT)
        visible = np.zeros((len(parts), len(rows), len(columns)), dtype=bool)
        visible[:, :, 0] = True
        for padded, part in zip(visible, parts, strict=True):
            padded[: len(part.visible), : part.visible.shape[1]] = part.visible
        self._mask = additive_mask(visible[:, None], group, workspace)

        firsts = np.array([(part.first_token, part.first_slot) for part in parts]).T[..., None]
        tokens = np.where(rows < lengths, firsts[0] + rows, spare).ravel()
        slots = firsts[1] + columns * (columns < widths)
        self._targets = torch.from_numpy(tokens).to(workspace.device)
        self._sources = self._targets % spare
        _, _, heads, capacity, _ = workspace.shape
        planes = torch.arange(2 * heads, device=workspace.device).view(2, 1, heads, 1) * capacity
        self._cells = (planes + torch.from_numpy(slots).to(workspace.device)[:, None]).flatten()

    def attend(self, queries: Tensor, state: Tensor, scale: float | None, output: Tensor) -> None:
        """`queries` and `output` are shaped (heads, tokens, group, width)."""
        (heads, _, group, width), jobs = queries.shape, len(self._mask)
        gathered = state.view(-1, width).index_select(0, self._cells)
        keys, values = gathered.view(2, jobs, heads, -1, width)
        padded = queries.index_select(1, self._sources).view(heads, jobs, -1, width).transpose(0, 1)
        attended = attend_masked(padded, keys, values, self._mask, scale)
        output.index_copy_(
            1, self._targets, attended.transpose(0, 1).reshape(heads, -1, group, width)
        )
