"""One request while it is generated: its prompt, and its replies as a small tree."""

import heapq
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from agent_r.core.token_ids import Tokens
from agent_r.models.engine.sampling import Sampling, uniform_draws

# (tokens that must match earlier text, tokens then guessed). Longer matches guess right more.
_GUESSES = ((20, 8), (8, 4), (4, 2), (3, 1))


@dataclass
class Branch:
    """Replies that agree so far, and so are decoded once."""

    replies: list[int]
    tokens: list[int] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    """Where the state of each token lies. The newest token has none yet."""
    guess: list[int] = field(default_factory=list)
    fed_slots: list[int] = field(default_factory=list)


@dataclass
class Feed:
    """A job's part of one forward pass. Slots count from the start of the job's own region."""

    tokens: list[int]
    positions: list[int]
    slots: list[int]
    visible: np.ndarray
    """Which slots each token attends to."""
    draws: list[np.ndarray]
    """For each of the last tokens, whose logits are wanted: one draw a reply."""


class Job:
    def __init__(
        self,
        prompt: Tokens,
        n: int,
        temperature: float,
        max_tokens: int,
        seed: int,
        min_p: float = 0,
    ) -> None:
        self.prompt, self.n, self.max_tokens = prompt, n, max_tokens
        self.sampling = Sampling(temperature, min_p)
        self.size = len(prompt) + (n if temperature else 1) * max_tokens
        self.start = 0
        """The first slot of its region."""
        self.prefilled = 0
        self.live = [Branch(list(range(n)))]
        self.finished: list[Branch] = []
        self.draws = uniform_draws(seed, n, max_tokens)
        self._free = list(range(len(prompt), self.size))
        self._text = _as_text(prompt)

    @property
    def decoding(self) -> bool:
        return self.prefilled == len(self.prompt)

    def replies(self) -> list[list[int]]:
        by_reply = {reply: branch.tokens for branch in self.finished for reply in branch.replies}
        return [by_reply[reply] for reply in range(self.n)]

    def feed_prompt(self, most: int) -> Feed:
        slots = list(range(self.prefilled, min(len(self.prompt), self.prefilled + most)))
        visible = np.tri(len(slots), slots[-1] + 1, self.prefilled, dtype=bool)
        self.prefilled += len(slots)
        draws = [self.draws[:, 0]] if self.decoding else []
        return Feed([self.prompt[slot] for slot in slots], slots, slots, visible, draws)

    def feed_replies(self) -> Feed:
        """Each branch's newest token, and a guess at the next few, checked in the same pass."""
        for branch in self.live:
            branch.guess = self._guess(branch.tokens)[: self.max_tokens - len(branch.tokens) - 1]
            branch.fed_slots = [heapq.heappop(self._free) for _ in range(1 + len(branch.guess))]
        slots = [slot for branch in self.live for slot in branch.fed_slots]
        width = 1 + max(max(branch.slots + branch.fed_slots) for branch in self.live)
        feed = Feed([], [], slots, np.zeros((len(slots), width), dtype=bool), [])
        feed.visible[:, : len(self.prompt)] = True
        for branch in self.live:
            for ahead, token in enumerate([branch.tokens[-1], *branch.guess]):
                feed.visible[len(feed.tokens), branch.slots + branch.fed_slots[: ahead + 1]] = True
                feed.tokens.append(token)
                feed.positions.append(len(self.prompt) + len(branch.tokens) + ahead - 1)
                feed.draws.append(self.draws[:, len(branch.tokens) + ahead])
        return feed

    def accept(self, chosen: Sequence[Sequence[int]], stop: Collection[int]) -> None:
        """Extend the branches. `chosen[row][reply]` answers the rows of the last feed."""
        branches, self.live, first_row = self.live, [], 0
        for branch in branches:
            agreeing, used = branch.replies, 0
            # A guess only saves passes: a reply follows it as far as its own draws pick it.
            for ahead, guessed in enumerate([*branch.guess, None]):
                by_token: dict[int, list[int]] = {}
                for reply in agreeing:
                    by_token.setdefault(chosen[first_row + ahead][reply], []).append(reply)
                agreeing = [] if guessed in stop else by_token.pop(guessed, [])  # type: ignore[arg-type]
                for token, replies in by_token.items():
                    used = ahead + 1
                    tokens = [*branch.tokens, *branch.guess[:ahead], token]
                    over = token in stop or len(tokens) == self.max_tokens
                    grown = Branch(replies, tokens, branch.slots + branch.fed_slots[:used])
                    (self.finished if over else self.live).append(grown)
            for slot in branch.fed_slots[used:]:
                heapq.heappush(self._free, slot)
            first_row += 1 + len(branch.guess)

    def _guess(self, tokens: list[int]) -> list[int]:
        """What followed these words the last time. Agents copy much from their context."""
        text = self._text + _as_text(tokens)
        for matched, guessed in _GUESSES:
            if (found := text.rfind(text[-matched:], 0, -1)) >= 0:
                return list(map(ord, text[found + matched : found + matched + guessed]))
        return []


def _as_text(tokens: Sequence[int]) -> str:
    """One character a token, so that `str.rfind` can do the searching."""
    return "".join(map(chr, tokens))
