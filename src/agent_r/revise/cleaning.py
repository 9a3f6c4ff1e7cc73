"""Making sure that every trained turn is one that the agent should imitate."""

import re
from collections.abc import Sequence
from functools import lru_cache

from agent_r.core.simulator import Simulator, State
from agent_r.core.turns import Turn

_WORD = re.compile(r"[^\W\d_]{3,}")


def mask_refused(turns: Sequence[Turn]) -> list[Turn]:
    """They stay as context, since later thoughts may refer to them."""
    return [turn.trained(turn.loss and not turn.outcome.refused) for turn in turns]


async def drop_needless(simulator: Simulator, turns: Sequence[Turn], start: int) -> list[Turn]:
    """Remove the trained steps from `start` on that the outcome does not depend on.

    One that a later turn speaks of, or observes the effect of, is masked instead.
    """
    kept, states = list(turns), await simulator.states_along(simulator.root, turns)
    # Going backwards, a step found needless stays out of later trials: of two equal ones, only
    # one can go.
    needed = kept[-1:]
    for index in reversed(range(start, len(kept) - 1)):
        step, later = kept[index], kept[index + 1 :]
        if not step.loss and step.outcome.refused:
            continue
        if not (step.loss and await _holds(simulator, states[index], needed)):
            needed.insert(0, step)
        elif _spoken_of(step, kept[:index], later) or not await _holds(
            simulator, states[index], later
        ):
            kept[index] = step.trained(False)
        else:
            del kept[index]
    return kept


async def _holds(simulator: Simulator, state: State, turns: Sequence[Turn]) -> bool:
    """Whether, from `state`, the environment gives exactly these outcomes for these turns."""
    for turn in turns:
        state, outcome = await simulator.advance(state, turn)
        if outcome != turn.outcome:
            return False
    return True


def _spoken_of(step: Turn, earlier: Sequence[Turn], later: Sequence[Turn]) -> bool:
    """Whether a later trained reply has a word that only `step` brought up."""
    own = _words(step.action) | _words(step.outcome.observation)
    for turn in (*earlier, *later):
        own = own - _words(turn.action) - _words(turn.outcome.observation)
    return any(own & _words(turn.reply) for turn in later if turn.loss)


@lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    return frozenset(word.rstrip("s") for word in _WORD.findall(text.lower()))
