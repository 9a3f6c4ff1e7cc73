"""An episode that outlives a failed request.

A step that failed may have been carried out, so it is never just sent again. The game is reset,
and the steps before it are replayed and checked first.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.protocols import Environment
from agent_r.core.turns import Outcome
from agent_r.envs.agentgym.dialects import Game
from agent_r.envs.agentgym.link import TimedOut, Unanswered
from agent_r.envs.agentgym.pool import Pool, Seat

PAUSES = (0, 0, 0.1, 0.5, 2.0)
"""Seconds before each attempt."""
_FAILED_RESETS_OF_A_DEAD_ID = 2
_MOST_TIMEOUTS = 2


class _Diverged(Outage):
    """Replaying again would not help."""


class RemoteEpisode:
    observation: str
    _seat: Seat

    def __init__(self, env: Environment, pool: Pool, task: int) -> None:
        self._env, self._pool, self._task = env, pool, task
        self._user = asyncio.current_task()
        self._game: Game | None = None
        self._steps: list[tuple[str, Outcome]] = []
        self._closed = False

    async def begin(self) -> None:
        seat = self._seat = await self._pool.take(self._task, self._user)
        try:
            begun = await self._persist(lambda: self._pool.reset(seat, self._task))
        except BaseException:
            self.close()
            raise
        self._game, self.observation = begun

    async def step(self, action: str) -> Outcome:
        async def attempt() -> Outcome:
            if not self._game or self._game is not self._seat.game:
                self._game = await self._replay()
            outcome = await self._game.step(action)
            if self._game is not self._seat.game:
                raise Outage(f"the {self._env.name} server gave an id in use to another episode")
            return outcome

        if self._closed:  # its id may hold another game by now
            raise AgentRError(f"This {self._env.name} episode is closed. Start another.")
        if self._steps and (last := self._steps[-1][1]).done:  # two of the servers would play on
            return last
        outcome = await self._persist(attempt)
        if not self._env.ignored(outcome):
            self._steps.append((action, outcome))
        return outcome

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._pool.release(self._seat, self._user)

    async def _replay(self) -> Game:
        game, opening = await self._pool.reset(self._seat, self._task)
        self._expect(Outcome(self.observation), Outcome(opening))
        for action, outcome in self._steps:
            self._expect(outcome, await game.step(action))
        return game

    def _expect(self, old: Outcome, new: Outcome) -> None:
        same_words = self._env.same(old.observation, new.observation)
        if not same_words or old != replace(new, observation=old.observation):
            raise _Diverged(f"the {self._env.name} server did not repeat an episode that broke off")

    async def _persist[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        seat, timeouts = self._seat, 0
        async with seat.lock:
            for pause in PAUSES:
                if pause:
                    await asyncio.sleep(pause)
                try:
                    return await attempt()
                except _Diverged:
                    raise
                except Outage as outage:
                    failure, seat.game = outage, None
                    dead = seat.failed_resets >= _FAILED_RESETS_OF_A_DEAD_ID
                    # A request that is still running could strike the id's next game.
                    if dead or isinstance(outage, Unanswered):
                        self._pool.retire(seat)
                    if (timeouts := timeouts + isinstance(outage, TimedOut)) == _MOST_TIMEOUTS:
                        break
                except AgentRError, asyncio.CancelledError:
                    self._pool.retire(seat)
                    raise
        raise failure
