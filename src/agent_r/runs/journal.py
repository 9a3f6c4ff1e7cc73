"""A model that answers no request twice, even across restarts."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from agent_r.core.protocols import Completion, Model, Request, Usage
from agent_r.core.seeds import digest
from agent_r.models.budget import Wrapped
from agent_r.runs.files import append_lines, read_lines


@dataclass(frozen=True)
class _Entry:
    request: str
    completion: Completion


class Journals:
    """The answers on disk. Each file is read once."""

    def __init__(self) -> None:
        self._answers: dict[Path, dict[str, Completion]] = {}

    async def recall(self, path: Path, request: str) -> Completion | None:
        return self._read(path).get(request)

    def remember(self, path: Path, request: str, completion: Completion) -> None:
        if request not in (answers := self._read(path)):  # two workers may have asked at once
            append_lines(path, [_Entry(request, completion)])
            answers[request] = completion

    def close(self) -> None:
        self._answers.clear()

    def _read(self, path: Path) -> dict[str, Completion]:
        if path not in self._answers:
            entries = read_lines(path, _Entry)
            self._answers[path] = {entry.request: entry.completion for entry in entries}
        return self._answers[path]


class Journalled(Wrapped):
    _asking: WeakValueDictionary[tuple[Path, str], asyncio.Lock] = WeakValueDictionary()

    def __init__(self, inner: Model, path: Path, journals: Journals) -> None:
        super().__init__(inner)
        self._path, self._journals = path, journals

    async def sample(self, request: Request) -> Completion:
        key = digest(request.messages, request.n, request.temperature, request.seed)
        lock = self._asking.setdefault((self._path, key), asyncio.Lock())
        async with lock:
            if not (completion := await self._journals.recall(self._path, key)):
                completion = await self.inner.sample(request)
                self._journals.remember(self._path, key, completion)
        return completion


def usage_in(path: Path) -> Usage:
    return Usage.total(entry.completion.usage for entry in read_lines(path, _Entry))
