"""Playing an episode, with no search and no critic, and describing how it went."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agent_r.core.actor import Actor
from agent_r.core.protocols import Usage
from agent_r.core.reflection import is_reflection
from agent_r.core.seeds import seeded
from agent_r.core.turns import Ending, Move, Opening, Turn, ending_of, reward_of
from agent_r.evaluate.settings import EvalSettings

_LONGEST_CYCLE = 4
_REPEATS = 3


@dataclass(frozen=True)
class PlayedEpisode:
    env: str
    task: int
    opening: Opening
    turns: list[Turn]
    ending: Ending
    usage: Usage
    supplied: int = 0
    """How many of the first turns were given, not played."""
    reflections: tuple[int, ...] = ()
    """The played turns that own up to a mistake."""

    @property
    def reward(self) -> float:
        return reward_of(self.turns)

    @property
    def looped(self) -> bool:
        """A short cycle came three times running, and was refused or never left."""
        played = self.turns[self.supplied :]
        return bool(_cycle(played)) or any(_stuck(played[:end]) for end in range(len(played)))


def _cycle(turns: Sequence[Turn]) -> Sequence[Turn]:
    """The short cycle, if any, that `turns` end with three times running."""
    steps = [(turn.action, turn.outcome) for turn in turns[-_LONGEST_CYCLE * _REPEATS :]]
    for length in range(1, min(_LONGEST_CYCLE, len(steps) // _REPEATS) + 1):
        if steps[-length * _REPEATS :] == steps[-length:] * _REPEATS:
            return turns[-length:]
    return []


def _stuck(turns: Sequence[Turn]) -> bool:
    return bool(cycle := _cycle(turns)) and all(turn.outcome.refused for turn in cycle)


async def play_episode(
    actor: Actor, settings: EvalSettings, prefix: Sequence[Move], on_step: Callable[[float], None]
) -> PlayedEpisode:
    simulator = actor.simulator
    turns = await simulator.replay(prefix[: settings.max_steps])
    supplied, reflections = len(turns), []
    while not (ending := ending_of(turns, settings.max_steps)):
        if settings.stop_loops and _stuck(turns[supplied:]):
            ending = Ending.LOST
            break
        if not (moves := await actor.propose(turns, 1, settings.temperature)):
            ending = Ending.CONTEXT_LIMIT
            break
        if is_reflection(moves[0]):
            reflections.append(len(turns))
        turns.append(await simulator.play(turns, moves[0]))
        on_step(len(turns) / settings.max_steps)
    return PlayedEpisode(
        simulator.env.name,
        simulator.task,
        simulator.opening,
        turns,
        ending,
        actor.usage,
        supplied,
        tuple(reflections),
    )


def cut_failure(episode: PlayedEpisode, seed: int) -> list[Turn]:
    """Where the revision test takes over: after at least one step, and before the last."""
    if episode.ending == Ending.WON or len(episode.turns) < 2:
        return []
    cut = seeded(seed, "cut", episode.env, episode.task).randrange(1, len(episode.turns))
    return episode.turns[:cut]
