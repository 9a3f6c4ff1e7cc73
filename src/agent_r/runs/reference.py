"""Reading the files of the reference implementation, ByteDance-Seed/Agent-R."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from agent_r.core.chat_rows import ChatMessage
from agent_r.core.errors import AgentRError
from agent_r.core.user_files import parse_row, read_rows

_OPENING_MESSAGES = 4


class ReferenceNode(BaseModel):
    llm_response: str
    obs: str
    is_terminal: bool
    children: list[ReferenceNode]


class _Root(ReferenceNode):
    state: list[ChatMessage]


class _Row(BaseModel):
    task_num: int
    revise_log: list[ChatMessage]


class _Result(BaseModel):
    task_id: int
    model_name: str
    step_num: int
    state: list[ChatMessage]


@dataclass(frozen=True)
class ReferenceItem:
    """A tree if it has a `root`, an evaluation episode if it has a `model`, else a training row."""

    place: str
    number: int | None
    messages: list[ChatMessage]
    root: ReferenceNode | None = None
    model: str | None = None
    steps: int = 0

    @property
    def task_text(self) -> str:
        return self.messages[_OPENING_MESSAGES - 1].content

    @property
    def turns(self) -> list[tuple[ChatMessage, str]]:
        """Each reply, and the observation on record after it."""
        rest = self.messages[_OPENING_MESSAGES:]
        return [(reply, seen.content) for reply, seen in zip(rest[::2], rest[1::2], strict=False)]


def read_reference(path: Path) -> Iterator[ReferenceItem]:
    for place, row in read_rows(path):
        keys = row if isinstance(row, dict) else {}
        if "children" in keys:
            root, number = parse_row(_Root, place, row), re.search(r"\d+$", path.stem)
            item = ReferenceItem(str(path), number and int(number[0]), root.state, root=root)
        elif "revise_log" in keys:
            pair = parse_row(_Row, place, row)
            item = ReferenceItem(place, pair.task_num, pair.revise_log)
        elif "task_id" in keys:
            result = parse_row(_Result, place, row)
            item = ReferenceItem(
                str(path), result.task_id, result.state, None, result.model_name, result.step_num
            )
        elif "conversation" in keys:
            raise AgentRError(
                f"{place}: rewritten rows have lost their masks. Import their source."
            )
        else:
            raise AgentRError(f"{place}: not a tree, a row or a result of the reference.")
        if len(item.messages) < _OPENING_MESSAGES:
            raise AgentRError(f"{place}: the four opening messages are missing.")
        yield item
