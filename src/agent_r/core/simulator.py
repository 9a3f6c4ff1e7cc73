"""Reaching any state of one task in as few environment steps as possible."""

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.protocols import Environment, Episode, Forkable
from agent_r.core.reflection import STOCK_ACTION, STOCK_ANSWER, is_stock_wait
from agent_r.core.turns import Move, Opening, Outcome, Turn, reward_of

Actions = tuple[str, ...]


class Simulator:
    """Answers "what happens if, after these turns, I do this?", once for each action sequence.

    It branches from snapshots where the environment has them. Otherwise it keeps one live
    episode, and replays only to fork. Await one call at a time.
    """

    opening: Opening

    def __init__(self, env: Environment, task: int, stock_wait: bool = False) -> None:
        self.env, self.task = env, task
        self.steps = 0
        self.diverged = 0
        """How often a replay gave another answer than the one on record."""
        self._stock_wait = stock_wait
        self._outcomes: dict[Actions, Outcome] = {}
        self._episodes: dict[Actions, Episode] = {}

    async def play(self, turns: Sequence[Turn], move: Move) -> Turn:
        """The turn that `move` makes after `turns`. Its reply holds just the action executed."""
        return await self.repeat(turns, Turn(self.env.write(move), move.action, Outcome("")))

    async def repeat(self, turns: Sequence[Turn], turn: Turn) -> Turn:
        """`turn`, with the outcome that its action has after `turns`."""
        if self._is_stock_wait(turn):
            outcome = Outcome(STOCK_ANSWER, reward_of(turns))
        else:
            executed = [old for old in turns if not self._is_stock_wait(old)]
            actions = (*(old.action for old in executed), turn.action)
            if actions not in self._outcomes:
                self._outcomes[actions] = await self._reach(actions, executed)
            outcome = self._outcomes[actions]
        return Turn(turn.reply, turn.action, outcome, turn.loss)

    async def replay(self, moves: Sequence[Move]) -> list[Turn]:
        """The turns that `moves` make from the start, up to the end of the episode."""
        turns: list[Turn] = []
        for move in moves:
            if turns and turns[-1].outcome.done:
                break
            turns.append(await self.play(turns, move))
        return turns

    def _is_stock_wait(self, turn: Turn) -> bool:
        waits = self._stock_wait and turn.action == STOCK_ACTION
        return waits and is_stock_wait(self.env.read(turn.reply))

    async def _reach(self, actions: Actions, recorded: Sequence[Turn]) -> Outcome:
        depths = range(len(recorded), -1, -1)
        start = next((depth for depth in depths if actions[:depth] in self._episodes), None)
        if start is None:
            await self._close()
            self.diverged += await self._start() != self.opening
        for depth in range(start or 0, len(recorded)):
            outcome = await self._step(actions[: depth + 1])
            self.diverged += outcome != recorded[depth].outcome
            if outcome.done:
                raise Outage(f"{self.env.name} ended an episode that went on when first played")
        return await self._step(actions)

    async def _start(self) -> Opening:
        episode = self._episodes[()] = await self._call(self.env.start, self.task)
        self._forkable = isinstance(episode, Forkable)
        return Opening(self.env.instructions, episode.observation)

    async def _step(self, actions: Actions) -> Outcome:
        if self._forkable:
            episode = await self._call(self._episodes[actions[:-1]].fork)  # type: ignore[attr-defined]
        else:
            episode = self._episodes.pop(actions[:-1])
        self._episodes[actions] = episode
        self.steps += 1
        outcome: Outcome = await self._call(episode.step, actions[-1])
        if not 0 <= outcome.reward <= 1:
            raise AgentRError(
                f"{self.env.name} gave the reward {outcome.reward}. Map its scores to 0..1."
            )
        return outcome

    async def _close(self) -> None:
        while self._episodes:
            if close := getattr(self._episodes.popitem()[1], "close", None):
                await self._call(close)

    async def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            result = method(*arguments)
            return await result if inspect.isawaitable(result) else result
        except (AgentRError, Outage):
            raise
        except Exception as error:
            raise Outage(f"{self.env.name} failed: {error!r}") from error


@asynccontextmanager
async def simulate(
    env: Environment, task: int, stock_wait: bool = False
) -> AsyncIterator[Simulator]:
    simulator = Simulator(env, task, stock_wait)
    try:
        simulator.opening = await simulator._start()
        yield simulator
    finally:
        await simulator._close()
