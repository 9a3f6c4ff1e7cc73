"""Rows that share prefixes, merged into trees of tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from random import Random

from agent_r.core.token_ids import shared_length
from agent_r.train.encoding import Row


@dataclass
class Pack:
    """A forest of tokens in depth-first order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    targets: Counter[tuple[int, int]] = field(default_factory=Counter)
    """(index of a token, the token to predict after it) -> how many rows train that."""


def make_packs(rows: Iterable[Row], pack_tokens: int, share: bool = True) -> Iterator[Pack]:
    """In sorted order a row shares the most with the one before it. Without `share`, one each."""
    pack, path, previous = Pack(), [], ()  # type: tuple[Pack, list[int], tuple[int, ...]]
    for row in sorted(rows, key=lambda row: row.tokens):
        shared = shared_length(previous, row.tokens)
        if pack.tokens and (not share or len(pack.tokens) + len(row.tokens) - shared > pack_tokens):
            yield pack
            pack, shared = Pack(), 0
        path[shared:] = range(len(pack.tokens), len(pack.tokens) + len(row.tokens) - shared)
        pack.tokens += row.tokens[shared:]
        pack.depths += range(shared, len(row.tokens))
        pack.targets.update((path[target - 1], row.tokens[target]) for target in row.targets)
        previous = row.tokens
    if pack.tokens:
        yield pack


def divide(rows: Iterable[Row], parts: int) -> list[list[Row]]:
    """Runs of the sorted rows with about equal work, so that few prefixes are computed twice."""
    ordered = sorted(rows, key=lambda row: row.tokens)
    tokens = [(), *(row.tokens for row in ordered)]
    sizes = [len(row) - shared_length(previous, row) for previous, row in pairwise(tokens)]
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
