"""Making sure that every trained turn is one that the agent should imitate."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agent_r.core.simulator import Simulator
from agent_r.core.turns import Turn

_WORD = re.compile(r"[^\W\d_]{3,}")


def mask_refused(turns: Sequence[Turn]) -> list[Turn]:
    """They stay as context, since later thoughts may refer to them."""
    return [replace(turn, loss=turn.loss and not turn.outcome.refused) for turn in turns]


async def drop_needless(simulator: Simulator, turns: Sequence[Turn], start: int) -> list[Turn]:
    """Remove the trained steps from `start` on that the outcome does not depend on.

    One that a later turn speaks of, or observes the effect of, is masked instead.
    """
    kept = list(turns)
    needed = list(range(len(kept)))
    for index in reversed(range(start, len(kept) - 1)):
        # Steps found needless stay out of later trials: of two equal ones, only one can go.
        others = [at for at in needed if at != index]
        if kept[index].loss and await _holds(simulator, [kept[at] for at in others]):
            needed = others
    for index in sorted(set(range(len(kept))) - set(needed), reverse=True):
        rest = kept[:index] + kept[index + 1 :]
        if _spoken_of(kept[index], rest, rest[index:]) or not await _holds(simulator, rest):
            kept[index] = replace(kept[index], loss=False)
        else:
            kept = rest
    return kept


async def _holds(simulator: Simulator, turns: Sequence[Turn]) -> bool:
    """Whether the environment gives exactly these outcomes for these turns."""
    for index, turn in enumerate(turns):
        if (await simulator.repeat(turns[:index], turn)).outcome != turn.outcome:
            return False
    return True


def _spoken_of(step: Turn, others: Sequence[Turn], later: Sequence[Turn]) -> bool:
    """Whether a later trained reply has a word that only `step` brought up."""
    own = _words([step.action, step.outcome.observation]) - _words(
        text for turn in others for text in (turn.action, turn.outcome.observation)
    )
    return bool(own & _words(turn.reply for turn in later if turn.loss))


def _words(texts: Iterable[str]) -> set[str]:
    return {word.rstrip("s") for text in texts for word in _WORD.findall(text.lower())}
