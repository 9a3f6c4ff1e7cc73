"""Text environments in Gymnasium's style, GEM's among them. A task is a seed."""

import random
import re
from collections.abc import Awaitable, Callable, Mapping
from copy import copy, deepcopy
from functools import partial
from importlib import import_module
from typing import Any, Literal, Self

from pydantic import PositiveInt, ValidationError, model_validator

from agent_r.core.errors import AgentRError
from agent_r.core.grammar import read_move, without_reasoning
from agent_r.core.section import Section, explain
from agent_r.core.turns import Move, Outcome
from agent_r.envs.own import INSTRUCTIONS, then

REGISTRIES = {"gym": ("gymnasium", "gymnasium"), "gem": ("gem", "gem-llm")}
"""By prefix: the module that has `make`, and the package to install."""
_BOX = "\\boxed{"


class GymOptions(Section):
    tasks: PositiveInt = 1000
    """How many seeds, from 0, are tasks."""
    reward: Literal["sum", "last"] = "sum"
    """An episode's score: the sum of its steps' rewards, or the latest one."""
    lowest: float = 0.0
    """The score that counts as 0, as does any below it."""
    highest: float = 1.0
    """The score of a win."""
    snapshots: bool = False
    """Branch from `copy.deepcopy` of the environment, where that is right, and save replays."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.highest <= self.lowest:
            raise ValueError("highest must be above lowest")
        return self


class Gym:
    """`make` gives a new environment, with `reset(seed=)` and `step(text)`, for each episode."""

    instructions = INSTRUCTIONS

    def __init__(self, make: Callable[[], Any], name: str, options: GymOptions) -> None:
        self._make, self.name, self._options = make, name, options
        self.tasks = options.tasks

    def start(self, task: int) -> Any:
        kind = _ForkableEpisode if self._options.snapshots else _Episode
        return kind(self.name, self._options, task).begin(self._make)


class Gem(Gym):
    """GEM's environments look for their action in `\\boxed{}`."""

    instructions = INSTRUCTIONS.replace("<one action>", "\\boxed{<one action>}")

    def read(self, reply: str) -> Move:
        before, box, rest = without_reasoning(reply).rpartition(_BOX)
        depth = 1
        for brace in re.finditer(r"[{}]", rest if box else ""):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                return Move(read_move(f"{before}\nAction:").thought, box + rest[: brace.end()])
        return read_move(reply)


def registered(registry: str, id_: str) -> tuple[Callable[..., Any], str]:
    """What makes the environment, and its name: the end of its id, in lower case."""
    module, package = REGISTRIES[registry]
    try:
        make = import_module(module).make
    except ImportError as error:
        raise AgentRError(f"{registry}:{id_} needs `pip install {package}` ({error}).") from None
    return partial(make, id_), re.sub(r"[^a-z0-9-]", "_", id_.rpartition(":")[2].lower())


def adapted(make: Callable[[], Any], sample: Any, name: str, options: Mapping[str, Any]) -> Gym:
    """`sample` is one that `make` made. It may declare `tasks` and `instructions`."""
    declared = {"tasks": sample.tasks} if isinstance(getattr(sample, "tasks", None), int) else {}
    try:
        checked = GymOptions.model_validate({**declared, **options})
    except (ValidationError, TypeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else "give a table"
        raise AgentRError(f"env_options.{name}.gym: {cause}.") from None
    from_gem = any(kind.__module__ == "gem.core" for kind in type(sample).__mro__)
    env = (Gem if from_gem else Gym)(make, name, checked)
    env.instructions = getattr(sample, "instructions", env.instructions)
    if close := getattr(sample, "close", None):
        getattr(close(), "close", lambda: None)()  # a coroutine cannot be awaited here
    return env


class _Episode:
    observation: str

    def __init__(self, name: str, options: GymOptions, task: int) -> None:
        self._name, self._options, self._task, self._score = name, options, task, 0.0
        self._generators: tuple[Any, Any] | None = None

    def begin(self, make: Callable[[], Any]) -> Self | Awaitable[Self]:
        self._env = self._alone(make)
        return then(self._alone(partial(self._env.reset, seed=self._task)), self._opened)

    def step(self, action: str) -> Outcome | Awaitable[Outcome]:
        return then(self._alone(partial(self._env.step, action)), self._outcome)

    def close(self) -> Any:
        return getattr(self._env, "close", lambda: None)()

    def _alone(self, call: Callable[[], Any]) -> Any:
        """Many environments draw from the global generators, so each episode has its own."""
        import numpy as np

        outer = random.getstate(), np.random.get_state()
        if self._generators:
            random.setstate(self._generators[0])
            np.random.set_state(self._generators[1])
        else:
            random.seed(self._task)
            np.random.seed(self._task)
        try:
            return call()
        finally:
            self._generators = random.getstate(), np.random.get_state()
            random.setstate(outer[0])
            np.random.set_state(outer[1])

    def _opened(self, answer: Any) -> Self:
        self.observation = self._text(answer, "reset", "observation, info")
        return self

    def _outcome(self, answer: Any) -> Outcome:
        text = self._text(answer, "step", "observation, reward, terminated, truncated, info")
        options, (_, reward, terminated, truncated, info) = self._options, answer
        self._score = float(reward) + (self._score if options.reward == "sum" else 0)
        share = round((self._score - options.lowest) / (options.highest - options.lowest), 6)
        if (done := bool(terminated or truncated)) and not share <= 1:
            raise AgentRError(
                f"{self._name} scored {self._score:g}, and a win is taken to score "
                f"{options.highest:g}. Set env_options.{self._name}.gym.highest."
            )
        return Outcome(text, min(max(share, 0.0), 1.0), done, bool(info.get("refused")))

    def _text(self, answer: Any, method: str, shape: str) -> str:
        if not (
            isinstance(answer, tuple | list)
            and len(answer) == len(shape.split())
            and isinstance(answer[0], str)
            and isinstance(info := answer[-1], Mapping)
        ):
            raise AgentRError(
                f"{self._name}: `{method}` returned {answer!r:.100}. It must return ({shape}), "
                "and the observation must be text."
            )
        parts = (info.get("prefix"), answer[0], info.get("suffix"))  # as GEM splits its prompts
        return "\n".join(part.strip("\n") for part in parts if isinstance(part, str) and part)


class _ForkableEpisode(_Episode):
    def fork(self) -> Self:
        twin = copy(self)
        twin._env = deepcopy(self._env)
        return twin
