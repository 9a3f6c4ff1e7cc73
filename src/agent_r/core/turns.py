"""Conversations between an agent and an environment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, NamedTuple


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


class Move(NamedTuple):
    """A reply, taken apart."""

    thought: str
    action: str


@dataclass(frozen=True, slots=True)
class Outcome:
    """The environment's answer to one action."""

    observation: str
    reward: float = 0.0
    """The episode's score so far, from 0 to 1."""
    done: bool = False
    refused: bool = False
    """The action was not carried out, and nothing changed."""
    fatal: bool = False
    """The action ruined the episode."""

    @property
    def won(self) -> bool:
        return self.done and self.reward >= 1


@dataclass(frozen=True, slots=True)
class Turn:
    """A reply, the action in it, and what came of that."""

    reply: str
    action: str
    outcome: Outcome
    loss: bool = False
    """Whether the reply is a training target."""
    written: str | None = None
    """The action that the agent wrote, where `action` was carried out in its place."""

    def trained(self, loss: bool) -> Turn:
        return self if loss == self.loss else replace(self, loss=loss)


@dataclass(frozen=True, slots=True)
class Opening:
    """What the agent reads before its first move."""

    instructions: str
    observation: str

    def conversation(self, turns: Sequence[Turn]) -> list[Message]:
        messages = [Message("system", self.instructions), Message("user", self.observation)]
        for turn in turns:
            messages.append(Message("assistant", turn.reply))
            messages.append(Message("user", turn.outcome.observation))
        return messages


class Ending(StrEnum):
    WON = "won"
    LOST = "lost"
    FATAL = "fatal"
    STEP_LIMIT = "step_limit"
    CONTEXT_LIMIT = "context_limit"


def ending_of(turns: Sequence[Turn], step_limit: int) -> Ending | None:
    """Why play cannot go on after `turns`, or None if it can."""
    if turns and (last := turns[-1].outcome).done:
        return Ending.FATAL if last.fatal else Ending.WON if last.won else Ending.LOST
    return Ending.STEP_LIMIT if len(turns) >= step_limit else None


def reward_of(turns: Sequence[Turn]) -> float:
    return turns[-1].outcome.reward if turns else 0.0


def same_text(first: str, second: str) -> bool:
    """Equal but for white space, which records from elsewhere do not always keep."""
    return first == second or first.split() == second.split()
