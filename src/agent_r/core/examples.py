"""What revision produces and training consumes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from agent_r.core.seeds import digest
from agent_r.core.turns import Message, Opening, Turn


@dataclass(frozen=True)
class Conversation:
    """Messages, and the positions of the replies to train on."""

    messages: list[Message]
    trained: frozenset[int]
    head: int = 0
    """How many opening messages must stay when the rest does not fit the context."""
    group: str = ""
    """Conversations of one group share prefixes, and are trained together."""


@dataclass(frozen=True)
class Example:
    env: str
    task: int
    kind: Literal["good", "revision", "demonstration"]
    opening: Opening
    turns: list[Turn]
    reward: float
    verified: bool = True
    """Whether these observations came from replaying exactly these actions."""
    repaired: bool = False
    iteration: int = 0
    checkpoint: str = ""
    nodes: dict[str, int] = field(default_factory=dict)
    """Where it comes from in its tree: `good`, and for a revision `fork`, `error` and `bad`."""
    critic: str = ""
    reasons: str = ""

    @property
    def key(self) -> str:
        """Equal for examples with the same actions and mask, whatever their wording."""
        return digest(self.env, self.task, [(turn.action, turn.loss) for turn in self.turns])

    def conversation(self) -> Conversation:
        """Ends with the last reply: no one learns from the observation after it."""
        messages = self.opening.conversation(self.turns)[:-1]
        trained = frozenset(2 + 2 * index for index, turn in enumerate(self.turns) if turn.loss)
        return Conversation(messages, trained, head=2, group=f"{self.env}/{self.task}")


@dataclass(frozen=True)
class Preference:
    """A better and a worse reply to the same conversation."""

    env: str
    task: int
    opening: Opening
    prefix: list[Turn]
    chosen: Turn
    rejected: Turn

    @property
    def key(self) -> str:
        actions = [turn.action for turn in (*self.prefix, self.chosen, self.rejected)]
        return digest(self.env, self.task, actions)


def distinct[Keyed: (Example, Preference)](
    items: Iterable[Keyed], without: Iterable[str] = ()
) -> Iterator[Keyed]:
    seen = set(without)
    for item in items:
        if (key := item.key) not in seen:
            seen.add(key)
            yield item
