"""What an environment and a model have to do."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self, runtime_checkable

from agent_r.core.grammar import read_move, write_move
from agent_r.core.turns import Message, Move, Outcome, same_text

Split = Literal["train", "validation", "test"]


class Episode(Protocol):
    """One attempt at a task. If it has a `close` method, that is called when it is let go."""

    observation: str
    """The task, as first shown to the agent."""

    def step(self, action: str) -> Outcome | Awaitable[Outcome]: ...


@runtime_checkable
class Forkable(Protocol):
    """An episode with snapshots. Without them, branching replays from the start."""

    def fork(self) -> Self:
        """An independent copy of the present state."""


@runtime_checkable
class Suggesting(Protocol):
    """An episode that can stand in for an action that its environment `ignored`."""

    def nearest(self, action: str) -> Sequence[str] | Awaitable[Sequence[str]]:
        """Actions to try instead, the best first. Changes nothing."""


class Environment(Protocol):
    """A set of numbered tasks. Subclass it to inherit the defaults.

    If it has a `close` method, that is called after each command. It may be used again later.
    """

    name: str
    instructions: str
    hides_nothing: bool = False
    """No action reveals anything, so a step that a win can do without is truly needless."""
    timeout: float | None = 600
    """Seconds after which a call is an outage. Time spent in `queueing()` is free."""

    def tasks(self, split: Split | None = None) -> Sequence[int]:
        """The ids in a split, or every id. Splits do not overlap."""

    def start(self, task: int) -> Episode | Awaitable[Episode]: ...

    def read(self, reply: str) -> Move:
        return read_move(reply)

    def write(self, move: Move) -> str:
        return write_move(move)

    def for_critic(self, observation: str) -> str:
        """Without anything that gives the reward away."""
        return observation

    def same(self, first: str, second: str) -> bool:
        """Whether two observations tell the agent the same. Replays are held to this."""
        return same_text(first, second)

    def ignored(self, outcome: Outcome) -> bool:
        """Whether the step left no trace, not even on a clock, so that replays can skip it."""
        return False


@runtime_checkable
class Solvable(Protocol):
    """An environment that can supply demonstrations."""

    def solve(self, task: int) -> Sequence[Move]: ...


@runtime_checkable
class Recognising(Protocol):
    """An environment whose task ids are not the same everywhere."""

    def recognise(self, observation: str) -> int | None:
        """The id of the task that opens with this text, in some version of the environment."""


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    n: int
    temperature: float
    max_tokens: int
    seed: int
    min_p: float = 0.0
    """Tokens under this share of the likeliest chance are not drawn. A model may ignore it."""


@dataclass(slots=True)
class Usage:
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def add(self, other: Usage) -> None:
        self.requests += other.requests
        self.prompt_tokens += other.prompt_tokens
        self.completion_tokens += other.completion_tokens

    @classmethod
    def total(cls, parts: Iterable[Usage]) -> Usage:
        usage = cls()
        for part in parts:
            usage.add(part)
        return usage


@dataclass(frozen=True, slots=True)
class Completion:
    texts: list[str]
    usage: Usage


class Model(Protocol):
    """A chat model. Many requests may be awaited at once. Subclass it to inherit the defaults."""

    identity: str
    """Changes whenever the weights do."""
    context_tokens: int = 32768

    async def sample(self, request: Request) -> Completion:
        """Exactly `request.n` replies.

        Raises `Outage` on failure. A model that finds a prompt too long corrects
        `context_tokens` or `count_tokens`, and raises `ContextOverflow` to be asked again.
        """

    def count_tokens(self, messages: Sequence[Message]) -> int:
        return sum(len(message.content) // 3 + 8 for message in messages)

    async def close(self) -> None:
        return None
