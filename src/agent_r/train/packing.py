"""Rows that share prefixes, merged into trees of tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from random import Random

from agent_r.core.token_ids import shared_length
from agent_r.train.encoding import Row

_SHORTEST_TRUNK = 64  # a pass over fewer tokens costs more than repeating them


@dataclass
class Pack:
    """A forest of tokens in depth-first order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    targets: Counter[tuple[int, int]] = field(default_factory=Counter)
    """(index of a token, the token to predict after it) -> how many rows train that."""
    branches: list[Pack] = field(default_factory=list)
    """The packs that go on after the last token. A pack that has any is a trunk: a single chain."""

    @property
    def size(self) -> int:
        return len(self.tokens) + sum(branch.size for branch in self.branches)


def make_packs(
    rows: Iterable[Row], pack_tokens: int, start: int = 0, end: int | None = None
) -> Iterator[Pack]:
    """Of each row's tokens from `start` to `end`. Sorted, a row shares the most with the last."""
    pack, path, previous = Pack(), [], ()  # type: tuple[Pack, list[int], tuple[int, ...]]
    for row in sorted(rows, key=lambda row: row.tokens):
        tokens = row.tokens[start:end]
        shared = shared_length(previous, tokens)
        if pack.tokens and len(pack.tokens) + len(tokens) - shared > pack_tokens:
            yield pack
            pack, shared = Pack(), 0
        path[shared:] = range(len(pack.tokens), len(pack.tokens) + len(tokens) - shared)
        pack.tokens += tokens[shared:]
        pack.depths += range(start + shared, start + len(tokens))
        own = (at for at in row.targets if start < at <= start + len(tokens))
        pack.targets.update((path[at - 1 - start], row.tokens[at]) for at in own)
        previous = tokens
    if pack.tokens:
        yield pack


def nest_packs(rows: Iterable[Row], pack_tokens: int, start: int = 0) -> Iterator[Pack]:
    """Like `make_packs`, but a prefix that several packs would repeat becomes their trunk.

    A trunk stays in memory while its branches run, so it counts towards their `pack_tokens`.
    """
    ordered = sorted((row for row in rows if len(row.tokens) > start), key=lambda row: row.tokens)
    loose: list[Row] = []
    for _, alike in groupby(ordered, lambda row: row.tokens[start : start + _SHORTEST_TRUNK]):
        group = list(alike)
        if len(group) == 1 or sum(_new_tokens(group)) <= pack_tokens:
            loose += group
            continue
        end = shared_length(group[0].tokens, group[-1].tokens)
        (trunk,) = make_packs(group, end, start, end)
        trunk.branches = list(nest_packs(group, pack_tokens, end))
        yield trunk
    yield from make_packs(loose, pack_tokens - start, start)


def _new_tokens(ordered: Sequence[Row]) -> list[int]:
    """What each of the sorted rows adds to their tree."""
    tokens = [(), *(row.tokens for row in ordered)]
    return [len(row) - shared_length(previous, row) for previous, row in pairwise(tokens)]


def divide(rows: Iterable[Row], parts: int) -> list[list[Row]]:
    """Runs of the sorted rows with about equal work, so that few prefixes are computed twice."""
    ordered = sorted(rows, key=lambda row: row.tokens)
    sizes = _new_tokens(ordered)
    shares: list[list[Row]] = [[] for _ in range(parts)]
    total = sum(sizes)
    for row, size, end in zip(ordered, sizes, accumulate(sizes), strict=True):
        shares[min(int((end - size / 2) / total * parts), parts - 1)].append(row)
    return shares


def make_batches(
    groups: Sequence[Sequence[Row]], batch_tokens: int, rng: Random
) -> list[list[Row]]:
    """One epoch's updates. A group stays together, so that its prefixes are computed once."""
    batches: list[list[Row]] = [[]]
    size = 0
    for group in rng.sample(groups, len(groups)):
        if size >= batch_tokens:
            batches.append([])
            size = 0
        previous = batches[-1][-1].tokens if batches[-1] else ()
        for row in sorted(group, key=lambda row: row.tokens):
            size += len(row.tokens) - shared_length(previous, row.tokens)
            batches[-1].append(row)
            previous = row.tokens
    return batches
