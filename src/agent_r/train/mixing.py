"""Giving each environment its weight in joint training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random

from agent_r.core.examples import Conversation, Example


def draw[T](items: Sequence[T], count: int, rng: Random) -> list[T]:
    """All of them as often as `count` allows, and a sample for the rest."""
    rounds, rest = divmod(count, len(items))
    return [*items] * rounds + rng.sample(items, rest)


def weighted(
    examples: Sequence[Example], weights: Mapping[str, float], rng: Random
) -> list[Example]:
    """An environment of weight 2.5 has each example twice, and half of them a third time."""
    mix = [example for example in examples if weights.get(example.env, 1) == 1]
    for env, weight in sorted(weights.items()):
        if weight not in (0, 1) and (own := [each for each in examples if each.env == env]):
            mix += draw(own, max(1, round(weight * len(own))), rng)
    return mix


def conversations_of(examples: Iterable[Example]) -> list[Conversation]:
    """A repeat gets a group of its own. In the same update, it would only rescale the mean."""
    seen, conversations = Counter[str](), []
    for example in examples:
        conversation, key = example.conversation(), example.key
        conversations.append(replace(conversation, group=f"{conversation.group}/{seen[key]}"))
        seen[key] += 1
    return conversations
