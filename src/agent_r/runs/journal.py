"""A model that answers no request twice, even across restarts."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent_r.core.protocols import Completion, Model, Request, Usage
from agent_r.core.seeds import digest
from agent_r.models.budget import Wrapped
from agent_r.runs.files import append_lines, read_lines


@dataclass(frozen=True)
class _Entry:
    request: str
    completion: Completion


class Journalled(Wrapped):
    def __init__(self, inner: Model, path: Path) -> None:
        super().__init__(inner)
        self._path = path
        self._answers = {entry.request: entry.completion for entry in read_lines(path, _Entry)}
        self._asking: dict[str, asyncio.Lock] = {}

    async def sample(self, request: Request) -> Completion:
        key = digest(request.messages, request.n, request.temperature, request.seed)
        async with self._asking.setdefault(key, asyncio.Lock()):
            if key not in self._answers:
                self._answers[key] = await self.inner.sample(request)
                append_lines(self._path, [_Entry(key, self._answers[key])])
                del self._asking[key]
        return self._answers[key]


def usage_in(path: Path) -> Usage:
    return Usage.total(entry.completion.usage for entry in read_lines(path, _Entry))
