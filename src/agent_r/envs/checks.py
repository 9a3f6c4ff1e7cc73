"""Trying an environment, with no model, for what search and revision rely on."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, Literal

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment, Forkable, Solvable
from agent_r.core.token_ids import shared_length
from agent_r.core.turns import Outcome
from agent_r.envs.own import SPLITS
from agent_r.envs.plugins import describe

ALL_CHECKS = ("splits", "resets", "replay", "isolation", "snapshots", "rewards", "solver")
PLAIN_ROLLOUTS = (
    "Tree search and revision examples need replays. As it is, `eval` works, and so does training "
    "on the good examples of plain rollouts, with: "
    "--set search.width=1 --set search.resamples=0 --set revise.replay=false"
)
_SHALLOW_COPY = "after a `fork`, which must copy all that a step changes, as copy.deepcopy does."
_QUOTED = re.compile(r"`([^`\n]+)`|(\\boxed\{[^{}]+\})")
_MOST_GUESSES = 8


@dataclass(frozen=True)
class Finding:
    check: str
    result: Literal["ok", "failed", "error", "skipped"]
    """`error` means that the environment raised an exception, so nothing was shown."""
    detail: str


class _Failed(Exception):
    pass


class _Skipped(Exception):
    pass


class Checks:
    """Each check returns what it has shown. `actions` replace the solver's, or the guesses."""

    def __init__(self, env: Environment, tasks: Sequence[int], actions: Sequence[str] = ()) -> None:
        self._env, self._tasks, self._given = env, tasks, list(actions)
        self._records: dict[int, tuple[list[str], list[Outcome]]] = {}
        self._task: int | None = None

    async def run(self, name: str) -> Finding:
        check: Callable[[], Awaitable[str]] = getattr(self, f"_{name}")
        self._task = None
        try:
            return Finding(name, "ok", await check())
        except _Skipped as reason:
            return Finding(name, "skipped", str(reason))
        except _Failed as failure:
            return Finding(name, "failed", f"{self._place()}{failure}")
        except TimeoutError:
            return Finding(name, "error", f"{self._place()}no answer came in time (`timeout`).")
        except Exception as error:
            cause = str(error) if isinstance(error, AgentRError) else describe(error)
            return Finding(name, "error", f"{self._place()}{cause}")

    def _place(self) -> str:
        return "" if self._task is None else f"Task {self._task}: "

    async def _splits(self) -> str:
        ids = {split: set(self._env.tasks(split)) for split in SPLITS}
        for first, second in combinations(SPLITS, 2):
            if shared := ids[first] & ids[second]:
                raise _Failed(
                    f"Task {min(shared)} is in both {first} and {second}, so scores would count "
                    "what was trained on. Put each task in one split."
                )
        for split in SPLITS:
            if not ids[split]:
                raise _Failed(f"There is no {split} task, and `run` needs some. Add more tasks.")
            if unknown := ids[split] - set(self._env.tasks()):
                raise _Failed(f"The {split} task {min(unknown)} is missing from `tasks()`.")
        return ", ".join(f"{len(ids[split])} {split}" for split in SPLITS)

    async def _resets(self) -> str:
        openings: dict[int, str] = {}
        for task in [*self._tasks, *self._tasks]:
            async with self._episode(task) as episode:
                first = openings.setdefault(task, episode.observation)
                if not self._env.same(first, episode.observation):
                    raise _Failed(
                        f"it opened with {_contrast(first, episode.observation)}. Seed everything "
                        "random from the task's id, and show no clock or counter."
                    )
        return f"{len(openings)} tasks open the same way twice"

    async def _replay(self) -> str:
        for task in self._tasks:
            await self._record(task)
            async with self._episode(task) as episode:
                await self._follow(
                    [episode],
                    task,
                    "when replayed. Seed everything random from the task's id, and keep no state "
                    "from one episode to the next.",
                )
        outcomes = [outcome for _, record in self._records.values() for outcome in record]
        shown = f"{len(outcomes)} steps give the same answers twice"
        if self._given or isinstance(self._env, Solvable):
            return shown
        return f"{shown}, but the actions were guesses: give real ones with --action"

    async def _isolation(self) -> str:
        for task, other in zip(self._tasks, [*self._tasks[1:], self._tasks[0]], strict=True):
            await self._record(task)
            async with self._episode(task) as first, self._episode(task) as second:
                async with self._episode(other):
                    self._task = task
                await self._follow(
                    [first, second],
                    task,
                    "beside other episodes. Keep an episode's state in the object that `start` "
                    "returns, with a random generator of its own.",
                )
        return "episodes that are open together do not affect each other"

    async def _snapshots(self) -> str:
        for task in self._tasks:
            _, outcomes = await self._record(task)
            async with self._episode(task) as episode:
                if not isinstance(episode, Forkable):
                    raise _Skipped("episodes have no `fork`, so search replays to branch")
                for at in range(len(outcomes)):
                    async with self._closed(await self._settled(episode.fork())) as twin:
                        await self._follow([twin, episode], task, _SHALLOW_COPY, range(at, at + 1))
        return "a copy goes on as the original would, and leaves it alone"

    async def _rewards(self) -> str:
        seen = []
        for task in self._tasks:
            actions, outcomes = await self._record(task)
            for action, outcome in zip(actions, outcomes, strict=True):
                if not 0 <= outcome.reward <= 1:
                    raise _Failed(
                        f"{action!r:.80} gave the reward {outcome.reward}. A reward is the "
                        "episode's score so far: map it to 0..1, with 1 for a win."
                    )
                seen.append(outcome.reward)
        return f"from {min(seen):g} to {max(seen):g}"

    async def _solver(self) -> str:
        if not isinstance(self._env, Solvable):
            raise _Skipped("there is no `solve`, so a warm start needs a file of demonstrations")
        for task in self._tasks:
            actions = [move.action for move in self._env.solve(task)]
            async with self._episode(task) as episode:
                *_, last = [Outcome(""), *await self._play(episode, actions)]
            if not last.won:
                raise _Failed(
                    f"the solver's moves end with {last.observation!r:.200} and the reward "
                    f"{last.reward:g}. A win has done=True and the reward 1."
                )
        return f"wins {len(self._tasks)} of {len(self._tasks)} tasks"

    async def _record(self, task: int) -> tuple[list[str], list[Outcome]]:
        """What one episode, played alone, answered."""
        self._task = task
        if task not in self._records:
            async with self._episode(task) as episode:
                actions = self._given or self._actions(task, episode.observation)
                outcomes = await self._play(episode, actions)
            self._records[task] = actions[: len(outcomes)], outcomes
        return self._records[task]

    def _actions(self, task: int, opening: str) -> list[str]:
        if isinstance(self._env, Solvable) and (moves := self._env.solve(task)):
            return [move.action for move in moves]
        quoted = [
            "".join(parts) for parts in _QUOTED.findall(f"{opening}\n{self._env.instructions}")
        ]
        guesses = [*quoted[:3], *re.findall(r"\d|[^\W\d]+", opening)[-3:], "1", "look", "0"]
        return guesses[:_MOST_GUESSES]

    async def _follow(
        self, episodes: Sequence[Any], task: int, otherwise: str, steps: range | None = None
    ) -> None:
        """Step the episodes in turn through the task's record."""
        actions, outcomes = self._records[task]
        for at, episode in product(steps or range(len(actions)), episodes):
            found = await self._settled(episode.step(actions[at]))
            if self._differ(outcomes[at], found):
                raise _Failed(f"{_difference(at, actions[at], outcomes[at], found)} {otherwise}")

    @asynccontextmanager
    async def _episode(self, task: int) -> AsyncIterator[Any]:
        self._task = task
        async with self._closed(await self._settled(self._env.start(task))) as episode:
            yield episode

    @asynccontextmanager
    async def _closed(self, episode: Any) -> AsyncIterator[Any]:
        try:
            yield episode
        finally:
            await self._settled(getattr(episode, "close", lambda: None)())

    async def _play(self, episode: Any, actions: Sequence[str]) -> list[Outcome]:
        outcomes = []
        for action in actions:
            outcomes.append(await self._settled(episode.step(action)))
            if outcomes[-1].done:
                break
        return outcomes

    async def _settled(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        return await asyncio.wait_for(result, self._env.timeout)

    def _differ(self, first: Outcome, second: Outcome) -> bool:
        same_text = self._env.same(first.observation, second.observation)
        return not same_text or first != replace(second, observation=first.observation)


def _difference(at: int, action: str, first: Outcome, second: Outcome) -> str:
    same_text = first.observation == second.observation
    texts = (repr(each) if same_text else each.observation for each in (first, second))
    return f"step {at + 1}, {action!r:.80}, gave {_contrast(*texts)}"


def _contrast(first: str, second: str) -> str:
    """Both texts, from shortly before they part."""
    start = max(0, shared_length(tuple(map(ord, first)), tuple(map(ord, second))) - 30)
    before, after = ("..." * bool(start) + text[start : start + 100] for text in (first, second))
    return f"{before!r} and then {after!r}"
