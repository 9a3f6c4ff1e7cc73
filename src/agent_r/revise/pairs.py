"""Choosing good and bad paths, without ever listing all pairs of leaves."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from random import Random

from agent_r.core.tree import Node, Tree

ROUNDING = 1e-9
"""Slack for comparing rewards, so that 0.9 - 0.7 is not more than 0.2."""


@dataclass(frozen=True)
class Pair:
    good: Node
    bad: Node
    fork: Node
    """The last node that the two paths share."""

    def after_fork(self, end: Node) -> list[Node]:
        return end.path()[len(self.fork.turns) + 1 :]


def reward_to_reach(tree: Tree, alpha: float, near_best: float) -> float:
    best = max((node.reward for node in tree.nodes if node.is_end), default=0)
    return max(alpha, best - near_best) - ROUNDING


def good_ends(tree: Tree, threshold: float) -> list[Node]:
    """The best first: by reward, then by the fewest steps."""
    ends = [node for node in tree.nodes if node.is_end and node.reward >= threshold]
    return sorted(ends, key=lambda node: (-node.reward, len(node.turns)))


def nearest_pairs(
    tree: Tree, goods: list[Node], beta: float, rng: Random, rarest: int = 0
) -> Iterator[Pair]:
    """Every bad path once before any comes twice. Usual mistakes and new last actions lead."""
    below: defaultdict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for good in goods:
        path = good.path()
        for fork, sibling in pairwise(path):
            if not sibling.turn.outcome.refused:
                below[fork].append((sibling, good))

    def partners(bad: Node) -> Iterator[Pair]:
        path = bad.path()
        for fork, branch in zip(path[-2::-1], path[:0:-1], strict=True):
            found = False
            for sibling, good in below.get(fork, ()):
                if sibling is not branch and good.reward - bad.reward > beta + ROUNDING:
                    found = True
                    yield Pair(good, bad, fork)
            if found:
                return

    # A refused step is a bad path of its own, whether or not search went on from it.
    bads = [node for node in tree.nodes[1:] if node.is_end or node.turn.outcome.refused]
    seen: Counter[str] = Counter()
    ranks = {}
    rarity = _rarity(tree, {node for good in goods for node in good.path()})
    bads = [bad for bad in bads if not 0 < rarest < rarity[bad]]
    for bad in sorted(rng.sample(bads, len(bads)), key=rarity.__getitem__):
        ranks[bad] = rarity[bad] + seen[bad.turn.action]
        seen[bad.turn.action] += 1
    sources = [partners(bad) for bad in sorted(ranks, key=ranks.__getitem__)]
    while sources:
        drawn = [(source, pair) for source in sources for pair in islice(source, 1)]
        yield from (pair for _, pair in drawn)
        sources = [source for source, _ in drawn]


def _rarity(tree: Tree, good: set[Node]) -> dict[Node, int]:
    """How unlikely play is to come to each node from a good path. Usual siblings come first."""
    rarity = {tree.root: 0}
    for parent in tree.nodes:
        for place, child in enumerate(parent.children, 1):
            rarity[child] = 0 if child in good else rarity[parent] + place
    return rarity


def published_pairs(
    tree: Tree, goods: list[Node], beta: float, rng: Random, most: int
) -> Iterator[Pair]:
    """A uniform sample of all pairs of leaves whose rewards differ by more than `beta`."""
    ends = sorted((node for node in tree.nodes if node.is_end), key=lambda node: node.reward)
    rewards = [node.reward for node in ends]
    worse = [bisect_right(rewards, good.reward - beta - ROUNDING) for good in goods]
    starts = [0, *accumulate(worse)]
    for index in rng.sample(range(starts[-1]), min(most, starts[-1])):
        at = bisect_right(starts, index) - 1
        good, bad = goods[at], ends[index - starts[at]]
        shared = [a for a, b in zip(good.path(), bad.path(), strict=False) if a is b]
        yield Pair(good, bad, shared[-1])
