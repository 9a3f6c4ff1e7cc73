"""Reaching any state of one task in as few environment steps as possible."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.protocols import Environment, Episode, Forkable
from agent_r.core.reflection import STOCK_ACTION, STOCK_ANSWER, is_stock_wait
from agent_r.core.turns import Move, Opening, Outcome, Turn


@dataclass(eq=False, slots=True)
class State:
    """Where one sequence of actions leads."""

    parent: "State | None"
    action: str
    outcome: Outcome
    children: dict[str, "State"] = field(default_factory=dict)
    observed: bool = True
    """False while the outcome is only what a stored turn says."""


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
        self.root = State(None, "", Outcome(""))
        self._stock_wait = stock_wait
        self._episodes: dict[State, Episode] = {}

    async def play(self, turns: Sequence[Turn], move: Move) -> Turn:
        """The turn that `move` makes after `turns`. Its reply holds just the action executed."""
        turn = Turn(self.env.write(move), move.action, self.root.outcome)
        _, outcome = await self.advance(self.locate(turns), turn)
        return Turn(turn.reply, turn.action, outcome)

    async def replay(self, moves: Sequence[Move]) -> list[Turn]:
        """The turns that `moves` make from the start, up to the end of the episode."""
        turns: list[Turn] = []
        for move in moves:
            if turns and turns[-1].outcome.done:
                break
            turns.append(await self.play(turns, move))
        return turns

    def locate(self, turns: Iterable[Turn]) -> State:
        """The state after `turns`, without asking the environment."""
        state = self.root
        for turn in turns:
            if not self._is_stock_wait(turn):
                if turn.action not in state.children:
                    state.children[turn.action] = State(state, turn.action, turn.outcome, {}, False)
                state = state.children[turn.action]
        return state

    async def advance(self, state: State, turn: Turn) -> tuple[State, Outcome]:
        """Take `turn`'s action in `state`. The outcome is always the environment's own."""
        if self._is_stock_wait(turn):
            return state, Outcome(STOCK_ANSWER, state.outcome.reward)
        child = state.children.get(turn.action)
        if not (child and child.observed):
            await self._revive(state)
            child = await self._step(state, turn.action)
        return child, child.outcome

    def _is_stock_wait(self, turn: Turn) -> bool:
        waits = self._stock_wait and turn.action == STOCK_ACTION
        return waits and is_stock_wait(self.env.read(turn.reply))

    async def _revive(self, state: State) -> None:
        """Bring an episode to `state`, from the nearest one above it."""
        missing = []
        while state not in self._episodes and state.parent:
            missing.append(state.action)
            state = state.parent
        if state not in self._episodes:
            await self._close()
            self.diverged += await self._start() != self.opening
        for action in reversed(missing):
            state = await self._step(state, action, midway=True)

    async def _start(self) -> Opening:
        episode = self._episodes[self.root] = await self._call(self.env.start, self.task)
        self._forkable = isinstance(episode, Forkable)
        return Opening(self.env.instructions, episode.observation)

    async def _step(self, state: State, action: str, midway: bool = False) -> State:
        episode = self._episodes[state]
        if self._forkable:
            episode = await self._call(cast(Forkable, episode).fork)
        child = state.children.get(action) or State(state, action, self.root.outcome)
        if not self._forkable:
            del self._episodes[state]
        self._episodes[child] = episode  # before the step, so that it is closed if that fails
        self.steps += 1
        outcome: Outcome = await self._call(episode.step, action)
        if not 0 <= outcome.reward <= 1:
            raise AgentRError(
                f"{self.env.name} gave the reward {outcome.reward}. Map its scores to 0..1."
            )
        if midway and outcome.done:
            raise Outage(f"{self.env.name} ended an episode that went on when first played")
        self.diverged += action in state.children and outcome != child.outcome
        child.outcome, child.observed, state.children[action] = outcome, True, child
        return child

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


@asynccontextmanager
async def closing(envs: Iterable[Environment]) -> AsyncIterator[None]:
    try:
        yield
    finally:
        for env in envs:
            if inspect.isawaitable(result := getattr(env, "close", lambda: None)()):
                await result
