"""Figures over episodes, and the promotion gate."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import hypot
from statistics import fmean

from agent_r.core.protocols import Usage
from agent_r.core.turns import Ending
from agent_r.evaluate.episodes import PlayedEpisode

_Z = 1.959964
_RESAMPLES = 4000
_MOST_ERRORS = 0.05


@dataclass(frozen=True)
class Score:
    """Scores are points out of 100, rates are fractions, and intervals hold 95%.

    `score` and `success` are means over the environments, so that each counts the same.
    """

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
    interval_by_env: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    """Means over the environments, as in `Score`."""

    tasks: int
    errors: int
    before: float
    after: float
    difference: float
    interval: tuple[float, float]
    by_env: dict[str, float] = field(default_factory=dict)
    """Each environment's difference."""
    unpaired_envs: tuple[str, ...] = ()
    """Those with no task that both sides played."""


def score(episodes: Sequence[PlayedEpisode], errors: int) -> Score:
    rewards = _by_env(episodes, lambda episode: episode.reward)
    intervals = {
        env: _wilson(each) if set(each) <= {0, 1} else bootstrap(each)
        for env, each in rewards.items()
    }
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
        score=100 * _mean_of_means(rewards),
        interval=_interval_of_mean(rewards, intervals),
        success=_mean_of_means(_by_env(episodes, lambda episode: episode.ending == Ending.WON)),
        steps=fmean(len(episode.turns) for episode in episodes),
        loop_rate=fmean(episode.looped for episode in episodes),
        recovery_rate=_rate([episode.ending == Ending.WON for episode in with_refusal]),
        needless_reflection_rate=_rate(after_sound_step),
        endings=dict(sorted(Counter(episode.ending.value for episode in episodes).items())),
        usage=Usage.total(episode.usage for episode in episodes),
        by_env={env: 100 * fmean(each) for env, each in rewards.items()},
        interval_by_env=intervals,
    )


def compare(
    before: Sequence[PlayedEpisode], after: Sequence[PlayedEpisode], tasks: int
) -> Comparison:
    """Paired by task. Of the `tasks` tried, any that one side lacks leave both."""
    earlier = {(episode.env, episode.task): episode.reward for episode in before}
    paired = [episode for episode in after if (episode.env, episode.task) in earlier]
    if not paired:
        return Comparison(0, tasks, 0, 0, 0, (-100, 100))
    gains = _by_env(paired, lambda e: e.reward - earlier[e.env, e.task])
    return Comparison(
        tasks=len(paired),
        errors=tasks - len(paired),
        before=100 * _mean_of_means(_by_env(paired, lambda e: earlier[e.env, e.task])),
        after=100 * _mean_of_means(_by_env(paired, lambda e: e.reward)),
        difference=round(100 * _mean_of_means(gains), 9),  # so that a tie is not lost to rounding
        interval=_interval_of_mean(gains, {env: bootstrap(each) for env, each in gains.items()}),
        by_env={env: 100 * fmean(each) for env, each in gains.items()},
        unpaired_envs=tuple(sorted({episode.env for episode in (*before, *after)} - set(gains))),
    )


def too_many_errors(comparison: Comparison) -> bool:
    """Over 5% of all tasks, or every task of one environment, which the mean would then lack."""
    most = _MOST_ERRORS * (comparison.tasks + comparison.errors)
    return comparison.errors > most or bool(comparison.unpaired_envs)


def _by_env(
    episodes: Sequence[PlayedEpisode], value: Callable[[PlayedEpisode], float]
) -> dict[str, list[float]]:
    envs = sorted({episode.env for episode in episodes})
    return {env: [value(episode) for episode in episodes if episode.env == env] for env in envs}


def _mean_of_means(values: Mapping[str, Sequence[float]]) -> float:
    return fmean(map(fmean, values.values()))


def _interval_of_mean(
    values: Mapping[str, Sequence[float]], intervals: Mapping[str, tuple[float, float]]
) -> tuple[float, float]:
    """Environments are independent, so on each side their margins add in quadrature."""
    centre = 100 * _mean_of_means(values)
    below, above = (
        hypot(*(intervals[env][side] - 100 * fmean(values[env]) for env in values)) / len(values)
        for side in (0, 1)
    )
    return round(centre - below, 9), round(centre + above, 9)


def _rate(flags: Sequence[bool]) -> float | None:
    return fmean(flags) if flags else None


def _wilson(wins: Sequence[float]) -> tuple[float, float]:
    count, rate = len(wins), fmean(wins)
    centre = (count * rate + _Z**2 / 2) / (count + _Z**2)
    spread = _Z * (count * rate * (1 - rate) + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(0.0, round(100 * (centre - spread), 9)), min(
        100.0, round(100 * (centre + spread), 9)
    )


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    import numpy as np  # late, since few commands need it

    levels, counts = np.unique(values, return_counts=True)
    resamples = np.random.default_rng(0).multinomial(len(values), counts / len(values), _RESAMPLES)
    low, high = np.percentile(100 * resamples @ levels / len(values), [2.5, 97.5])
    return float(low), float(high)
