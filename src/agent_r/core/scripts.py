"""Replies that a user supplies for a task: demonstrations, or prefixes to play on from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from agent_r.core.chat_rows import ChatMessage
from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment
from agent_r.core.tasks import Task
from agent_r.core.turns import Move
from agent_r.core.user_files import parse_row, read_rows


class _Row(BaseModel):
    task: int
    env: str | None = None
    replies: list[str] = []
    messages: list[ChatMessage] = []


@dataclass(frozen=True)
class Script:
    task: Task
    moves: list[Move]
    place: str
    """Where it was read, for messages."""
    masked: frozenset[int] = frozenset()


def read_scripts(path: Path, envs: Mapping[str, Environment]) -> list[Script]:
    known = {name: set(env.tasks()) for name, env in envs.items()}
    scripts = []
    for place, raw in read_rows(path):
        row = parse_row(_Row, place, raw)
        name = row.env or (next(iter(envs)) if len(envs) == 1 else "")
        if name not in envs:
            raise AgentRError(f"{place}: `env` must be one of {', '.join(envs)}.")
        if row.task not in known[name]:
            raise AgentRError(f"{place}: {name} has no task {row.task}.")
        said = [message for message in row.messages if message.role == "assistant"]
        if bool(row.replies) == bool(said):
            raise AgentRError(f"{place}: give the agent's turns as `replies` or as `messages`.")
        moves = [envs[name].read(reply) for reply in row.replies or [m.content for m in said]]
        masked = frozenset(index for index, message in enumerate(said) if message.loss is False)
        scripts.append(Script(Task(name, row.task), moves, place, masked))
    if not scripts:
        raise AgentRError(f"{path} holds no rows.")
    return scripts


def read_prefixes(path: Path, envs: Mapping[str, Environment]) -> dict[Task, list[Move]]:
    prefixes = {}
    for script in read_scripts(path, envs):
        if script.task in prefixes:
            raise AgentRError(f"{script.place}: {script.task} already has a prefix. Keep one.")
        prefixes[script.task] = script.moves
    return prefixes
