"""Fitting a history into a context window. Search, critics, evaluation and training share it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from agent_r.core.errors import ContextOverflow
from agent_r.core.protocols import Completion, Model, Request
from agent_r.core.turns import Message


def fit_history[T](
    compose: Callable[[Sequence[T]], Sequence[Message]],
    turns: Sequence[T],
    count_tokens: Callable[[Sequence[Message]], int],
    limit: int,
) -> tuple[Message, ...]:
    """`compose(turns)`, less as few of the oldest turns as possible. The newest always stays."""

    def fits(dropped: int) -> bool:
        return count_tokens(compose(turns[dropped:])) <= limit

    dropped = 0 if fits(0) else bisect_left(range(len(turns)), True, lo=1, key=fits)
    if dropped and dropped >= len(turns):
        raise ContextOverflow(f"the task and its latest turn need more than {limit} tokens")
    return tuple(compose(turns[dropped:]))


async def ask[T](
    model: Model,
    compose: Callable[[Sequence[T]], Sequence[Message]],
    turns: Sequence[T],
    *,
    n: int,
    temperature: float,
    max_tokens: int,
    seed: int,
    min_p: float = 0.0,
) -> Completion:
    """Sample from the fitted history, fitting it again whenever a server proves it too long."""
    rejected = None
    while True:
        limit = model.context_tokens - max_tokens
        messages = fit_history(compose, turns, model.count_tokens, limit)
        if messages == rejected:
            raise ContextOverflow("the model rejects a prompt that seems to fit")
        try:
            return await model.sample(Request(messages, n, temperature, max_tokens, seed, min_p))
        except ContextOverflow:
            rejected = messages
