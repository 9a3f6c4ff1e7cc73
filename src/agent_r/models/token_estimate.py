"""Counting a served model's tokens without its tokenizer."""

from collections import OrderedDict
from collections.abc import Sequence

from agent_r.core.turns import Message

_BYTES_A_MESSAGE = 16  # stands for the template's role markers
_CAUTIOUS_RATE = 1 / 3
_LOWEST_RATE = 1 / 10
_MARGIN = 1.05
_TOO_SHORT_TO_TELL = 200
_REMEMBERED_PROMPTS = 20_000


class TokenEstimate:
    """Starts cautious, then takes the densest text that the server's `usage` has shown."""

    def __init__(self) -> None:
        self._rate: float | None = None
        self._reported: OrderedDict[int, int] = OrderedDict()

    def count(self, messages: Sequence[Message]) -> int:
        return int(_size(messages) * (self._rate or _CAUTIOUS_RATE)) + 1

    def learn(self, messages: tuple[Message, ...], tokens: int) -> None:
        if tokens >= _TOO_SHORT_TO_TELL:
            self._rate = max(self._rate or 0, _MARGIN * tokens / _size(messages))
        self._reported[hash(messages)] = tokens
        if len(self._reported) > _REMEMBERED_PROMPTS:
            self._reported.popitem(last=False)

    def looks_cut(self, messages: tuple[Message, ...], tokens: int) -> bool:
        """Whether the server read too few tokens to have read all of `messages`."""
        before = self._reported.get(hash(messages[:-2]), 0)
        if max(tokens, before) < _TOO_SHORT_TO_TELL:
            return False
        return tokens <= before or (not before and tokens < _size(messages) * _LOWEST_RATE)


def _size(messages: Sequence[Message]) -> int:
    return sum(len(message.content.encode()) + _BYTES_A_MESSAGE for message in messages)
