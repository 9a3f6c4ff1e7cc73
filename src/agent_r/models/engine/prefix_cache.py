"""Attention state of earlier requests, in a radix tree that evicts the least recently used."""

from collections import OrderedDict
from dataclasses import dataclass, field

from torch import Tensor

from agent_r.core.token_ids import Tokens, shared_length

TOKEN_AXIS = 3
"""State is shaped (layers, keys then values, heads, tokens, width)."""


@dataclass(eq=False)
class _Segment:
    tokens: Tokens
    state: Tensor
    siblings: dict[int, _Segment]
    """The table that holds this segment, by first token."""
    children: dict[int, _Segment] = field(default_factory=dict)


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self._roots: dict[int, _Segment] = {}
        # Parents are always touched after their children, so the oldest segment is a leaf.
        self._by_age: OrderedDict[_Segment, None] = OrderedDict()

    def known(self, tokens: Tokens) -> int:
        """How many leading tokens are held."""
        return sum(shared for _, shared in self._walk(tokens))

    def copy_prefix(self, tokens: Tokens, into: Tensor) -> int:
        """Copy the state of the longest prefix held, and return its length."""
        path, length = self._walk(tokens), 0
        for segment, shared in path:
            into.narrow(TOKEN_AXIS, length, shared).copy_(
                segment.state.narrow(TOKEN_AXIS, 0, shared)
            )
            length += shared
        self._touch([segment for segment, _ in path])
        return length

    def store(self, tokens: Tokens, state: Tensor, slots: list[int]) -> None:
        """Keep what is new of `tokens`, whose state lies at `slots` of `state`."""
        path = self._walk(tokens)
        segments, known = [segment for segment, _ in path], sum(shared for _, shared in path)
        if known == len(tokens):
            return
        if path and path[-1][1] < len(segments[-1].tokens):
            segments[-1] = self._split(*path[-1])
        table = segments[-1].children if segments else self._roots
        table[tokens[known]] = _Segment(tokens[known:], state[:, :, :, slots[known:]], table)
        self._touch([*segments, table[tokens[known]]])
        self.size += len(tokens) - known
        while self.size > self.capacity:
            oldest, _ = self._by_age.popitem(last=False)
            del oldest.siblings[oldest.tokens[0]]
            self.size -= len(oldest.tokens)

    def _walk(self, tokens: Tokens) -> list[tuple[_Segment, int]]:
        path, table, start = [], self._roots, 0
        while start < len(tokens) and (segment := table.get(tokens[start])):
            shared = shared_length(segment.tokens, tokens[start : start + len(segment.tokens)])
            path.append((segment, shared))
            if shared < len(segment.tokens):
                break
            table, start = segment.children, start + shared
        return path

    def _split(self, tail: _Segment, length: int) -> _Segment:
        # Clones, so that evicting one half really frees its memory.
        halves = [half.clone() for half in tail.state.tensor_split([length], TOKEN_AXIS)]
        head = tail.siblings[tail.tokens[0]] = _Segment(
            tail.tokens[:length], halves[0], tail.siblings
        )
        tail.tokens, tail.state, tail.siblings = tail.tokens[length:], halves[1], head.children
        head.children[tail.tokens[0]] = tail
        return head

    def _touch(self, path: list[_Segment]) -> None:
        for segment in reversed(path):
            self._by_age[segment] = None
            self._by_age.move_to_end(segment)
