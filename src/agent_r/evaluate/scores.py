"""Figures over episodes, and the promotion gate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from agent_r.core.protocols import Usage
from agent_r.core.turns import Ending
from agent_r.evaluate.episodes import PlayedEpisode

_Z = 1.959964
_RESAMPLES = 4000
_MOST_ERRORS = 0.05


@dataclass(frozen=True)
class Score:
    """Scores are points out of 100, rates are fractions, and intervals hold 95%."""

    episodes: int
    errors: int
    """Tasks that could not be played. They count in no other figure."""
    score: float
    interval: tuple[float, float]
    success: float
    steps: float
    loop_rate: float
    recovery_rate: float | None
    """Wins among episodes with a refusal."""
    needless_reflection_rate: float | None
    """Reflections among the turns that follow a step that was not refused."""
    endings: dict[str, int]
    usage: Usage
    by_env: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    tasks: int
    errors: int
    before: float
    after: float
    difference: float
    interval: tuple[float, float]


def score(episodes: Sequence[PlayedEpisode], errors: int) -> Score:
    rewards = [episode.reward for episode in episodes]
    after_sound_step = [
        index in episode.reflections
        for episode in episodes
        for index in range(max(1, episode.supplied), len(episode.turns))
        if not episode.turns[index - 1].outcome.refused
    ]
    with_refusal = [e for e in episodes if any(turn.outcome.refused for turn in e.turns)]
    return Score(
        episodes=len(episodes),
        errors=errors,
        score=100 * fmean(rewards),
        interval=_wilson(rewards) if set(rewards) <= {0, 1} else _bootstrap(rewards),
        success=fmean(episode.ending == Ending.WON for episode in episodes),
        steps=fmean(len(episode.turns) for episode in episodes),
        loop_rate=fmean(episode.looped for episode in episodes),
        recovery_rate=_rate([episode.ending == Ending.WON for episode in with_refusal]),
        needless_reflection_rate=_rate(after_sound_step),
        endings=dict(sorted(Counter(episode.ending.value for episode in episodes).items())),
        usage=Usage.total(episode.usage for episode in episodes),
        by_env={
            env: 100 * fmean(episode.reward for episode in episodes if episode.env == env)
            for env in sorted({episode.env for episode in episodes})
        },
    )


def compare(
    before: Sequence[PlayedEpisode], after: Sequence[PlayedEpisode], tasks: int
) -> Comparison:
    """Paired by task. Of the `tasks` tried, any that one side lacks leave both."""
    earlier = {(episode.env, episode.task): episode.reward for episode in before}
    pairs = [(earlier[e.env, e.task], e.reward) for e in after if (e.env, e.task) in earlier]
    if not pairs:
        return Comparison(0, tasks, 0, 0, 0, (-100, 100))
    old, new = (100 * fmean(side) for side in zip(*pairs, strict=True))
    gains = [second - first for first, second in pairs]
    difference = round(100 * fmean(gains), 9)  # so that a tie is not lost to rounding
    return Comparison(len(pairs), tasks - len(pairs), old, new, difference, _bootstrap(gains))


def too_many_errors(comparison: Comparison) -> bool:
    return comparison.errors > _MOST_ERRORS * (comparison.tasks + comparison.errors)


def _rate(flags: Sequence[bool]) -> float | None:
    return fmean(flags) if flags else None


def _wilson(wins: Sequence[float]) -> tuple[float, float]:
    count, rate = len(wins), fmean(wins)
    centre = (count * rate + _Z**2 / 2) / (count + _Z**2)
    spread = _Z * (count * rate * (1 - rate) + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(0.0, round(100 * (centre - spread), 9)), min(
        100.0, round(100 * (centre + spread), 9)
    )


def _bootstrap(values: Sequence[float]) -> tuple[float, float]:
    import numpy as np  # late, since few commands need it

    levels, counts = np.unique(values, return_counts=True)
    resamples = np.random.default_rng(0).multinomial(len(values), counts / len(values), _RESAMPLES)
    low, high = np.percentile(100 * resamples @ levels / len(values), [2.5, 97.5])
    return float(low), float(high)
