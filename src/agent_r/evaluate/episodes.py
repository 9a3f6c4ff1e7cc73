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
        steps = [(turn.action, turn.outcome) for turn in self.turns[self.supplied :]]
        for length in range(1, _LONGEST_CYCLE + 1):
            for end in range(length * _REPEATS, len(steps) + 1):
                cycle = steps[end - length : end]
                if steps[end - length * _REPEATS : end] == cycle * _REPEATS and (
                    end == len(steps) or all(outcome.refused for _, outcome in cycle)
                ):
                    return True
        return False


async def play_episode(
    actor: Actor, settings: EvalSettings, prefix: Sequence[Move], on_step: Callable[[float], None]
) -> PlayedEpisode:
    simulator = actor.simulator
    turns = await simulator.replay(prefix[: settings.max_steps])
    supplied, reflections = len(turns), []
    while not (ending := ending_of(turns, settings.max_steps)):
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
