"""A user's environment, with whatever it leaves out filled in."""

import inspect
from annotationlib import Format
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from operator import index
from types import FunctionType
from typing import Any, get_args

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment, Split
from agent_r.core.seeds import digest
from agent_r.core.turns import Outcome

INSTRUCTIONS = """\
Complete the task, one action a turn. Reply in this form:
Thought: <your reasoning, briefly>
Action: <one action>"""
SPLITS: tuple[Split, ...] = get_args(Split)


def completed(env: Any) -> Environment:
    """`env` itself, if it is an `Environment` that leaves nothing out."""
    whole = Environment in type(env).__mro__ and hasattr(env, "instructions") and _has_splits(env)
    return env if whole else OwnEnvironment(env, env.name)


def then[T](result: Any, finish: Callable[[Any], T]) -> T | Awaitable[T]:
    """`finish(result)`: at once, or after waiting if the result has to be awaited."""

    async def later() -> T:
        return finish(await result)

    return later() if inspect.isawaitable(result) else finish(result)


class OwnEnvironment(Environment):
    """Needs only `tasks` and `start` of `inner`, and explains an answer of the wrong shape."""

    def __init__(self, inner: Any, name: str, instructions: str | None = None) -> None:
        # Set here, not looked up on demand, since protocols are checked by static lookup.
        vars(self).update(
            (member, getattr(inner, member))
            for member in dir(inner)
            if member not in ("tasks", "start") and _is_plain(inner, member)
        )
        self._inner, self.name = inner, getattr(inner, "name", name)
        self.instructions = instructions or getattr(inner, "instructions", INSTRUCTIONS)
        if not callable(getattr(inner, "start", None)):
            raise AgentRError(
                f"{self.name} is not an environment. Give it a method `start(task)` that returns "
                "an episode, or `reset(seed)` and `step(action)` as in Gymnasium."
            )
        if not isinstance(self.instructions, str):
            raise AgentRError(f"{self.name}: `instructions` must be text.")
        try:
            self._ids = _ids_by_split(inner)
        except AgentRError:
            raise
        except Exception as error:
            raise AgentRError(
                f"{self.name} does not say which tasks it has ({error}). Give it `tasks`: a count "
                "such as `tasks = 100`, a list of ids, or a method `tasks(split)`."
            ) from error

    def tasks(self, split: Split | None = None) -> Sequence[int]:
        return self._ids[split]

    def start(self, task: int) -> Any:
        return then(self._inner.start(task), lambda episode: _checked(episode, self.name))


class _Episode:
    def __init__(self, inner: Any, env: str) -> None:
        self._inner, self._env = inner, env
        self.observation = getattr(inner, "observation", None)
        vars(self).update((m, getattr(inner, m)) for m in ("close", "nearest") if hasattr(inner, m))
        if not (isinstance(self.observation, str) and hasattr(inner, "step")):
            raise AgentRError(
                f"{env} gave a {type(inner).__name__} as an episode. An episode needs "
                "`observation`, the task as text, and a method `step(action)`."
            )

    def step(self, action: str) -> Outcome | Awaitable[Outcome]:
        return then(self._inner.step(action), self._plain)

    def _plain(self, outcome: Any) -> Outcome:
        """With Python's own numbers and booleans, since numpy's cannot be stored."""
        if not (
            isinstance(outcome, Outcome)
            and isinstance(outcome.observation, str)
            and isinstance(outcome.reward, Real)
        ):
            raise AgentRError(
                f"{self._env}: `step` returned {outcome!r:.100}. Return an agent_r.Outcome, with "
                "text and a number: Outcome(observation, reward, done)."
            )
        flags = {name: bool(getattr(outcome, name)) for name in ("done", "refused", "fatal")}
        return replace(outcome, reward=float(outcome.reward), **flags)


class _ForkableEpisode(_Episode):
    def fork(self) -> Any:
        return then(self._inner.fork(), lambda episode: _checked(episode, self._env))


def _checked(episode: Any, env: str) -> _Episode:
    return (_ForkableEpisode if hasattr(episode, "fork") else _Episode)(episode, env)


def _is_plain(inner: Any, member: str) -> bool:
    """Public, and read without running any of the user's code."""
    static = inspect.getattr_static(inner, member, None)
    method = isinstance(static, FunctionType | staticmethod | classmethod)
    return member[0] != "_" and (method or not hasattr(static, "__get__"))


def _has_splits(env: Any) -> bool:
    tasks = getattr(env, "tasks", None)
    inherited = getattr(tasks, "__func__", None) is Environment.tasks
    if inherited or not callable(tasks):
        return False
    # Annotations may name what only a type checker imports.
    return bool(inspect.signature(tasks, annotation_format=Format.STRING).parameters)


def _ids_by_split(env: Any) -> dict[Split | None, list[int]]:
    if _has_splits(env):
        splits = {split: _ids(env.tasks(split)) for split in (None, *SPLITS)}
    else:
        tasks = env.tasks() if callable(env.tasks) else env.tasks
        ids = _ids(range(tasks) if isinstance(tasks, int) else tasks)
        places = {id_: _default_split(id_) for id_ in ids}
        splits = {None: ids} | {s: [id_ for id_ in ids if places[id_] == s] for s in SPLITS}
    if not splits[None]:
        raise ValueError("there are none")
    return splits


def _ids(tasks: Iterable[Any]) -> list[int]:
    ids = sorted(set(map(index, tasks)))
    if ids and ids[0] < 0:
        raise ValueError(f"the id {ids[0]} is negative")
    return ids


def _default_split(task: int) -> Split:
    """One of every ten ids is for testing and one for validation, however many are added later.

    Which ones varies, since tasks often differ in kind by their last digit.
    """
    ten, place = divmod(task, 10)
    held_out: dict[int, Split] = {0: "test", 5: "validation"}
    return held_out.get((place + int(digest("split", ten), 16)) % 10, "train")
