"""The Ray actor. It does jobs, and what they tell their home travels there in batches."""

import asyncio
import pickle
from collections.abc import AsyncIterator, Generator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from agent_r.core.errors import AgentRError, BudgetSpent, ModelUnavailable, Outage

_MEANT_FOR_USERS = (BudgetSpent, ModelUnavailable, AgentRError, Outage)


class Call(NamedTuple):
    number: int
    target: str | int | None
    """A dotted method of the home, or the job that is reporting. None only asks for an answer."""
    arguments: tuple[Any, ...]


class Failed(NamedTuple):
    """An error of ours, as a value: Ray would wrap it in a traceback."""

    kind: type[Exception]
    message: str

    @classmethod
    def of(cls, error: Exception) -> Failed:
        return cls(next(kind for kind in _MEANT_FOR_USERS if isinstance(error, kind)), str(error))


def unwrap(answer: Any) -> Any:
    if isinstance(answer, Failed):
        raise answer.kind(answer.message)
    return answer


class Worker:
    def __init__(self) -> None:
        self._numbers = count()
        self._outbox: list[Call] = []
        self._posted = asyncio.Event()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._jobs: set[asyncio.Task[Any] | None] = set()
        self._exit = AsyncExitStack()

    async def open(self, packed_opener: bytes) -> Failed | None:
        """The opener is given the home, and returns a context whose value every job is given."""
        try:
            opener = pickle.loads(packed_opener)
            self._bench = await self._exit.enter_async_context(opener(_Distant(self, "")))
        except _MEANT_FOR_USERS as error:
            return Failed.of(error)
        return None

    async def perform(self, number: int, packed_job: bytes) -> Any:
        async with self._tracked():
            try:
                result = await pickle.loads(packed_job)(self._bench, partial(self.call, number))
            except _MEANT_FOR_USERS as error:
                result = Failed.of(error)
            await self.call(None)  # once answered, all that the job reported has been stored
            return result

    async def exchange(self, answers: dict[int, Any]) -> list[Call]:
        """Take the answers to the last batch of calls, and wait for the next."""
        for number, answer in answers.items():
            if (future := self._waiting.get(number)) and not future.done():
                future.set_result(answer)
        await self._posted.wait()
        self._posted.clear()
        calls, self._outbox = self._outbox, []
        return calls

    async def close(self) -> None:
        jobs = [job for job in self._jobs if job]
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
        await self._exit.aclose()

    def call(self, target: str | int | None, *arguments: Any) -> _Answer:
        self._outbox.append(call := Call(next(self._numbers), target, arguments))
        self._posted.set()
        return _Answer(self._waiting, call.number)

    @asynccontextmanager
    async def _tracked(self) -> AsyncIterator[None]:
        self._jobs.add(task := asyncio.current_task())
        try:
            yield
        finally:
            self._jobs.remove(task)


@dataclass(frozen=True)
class _Answer:
    """Await it at once, or never."""

    waiting: dict[int, asyncio.Future[Any]]
    number: int

    def __await__(self) -> Generator[Any, None, Any]:
        future = self.waiting[self.number] = asyncio.get_running_loop().create_future()
        try:
            return unwrap((yield from future.__await__()))
        finally:
            del self.waiting[self.number]


@dataclass(frozen=True)
class _Distant:
    """Stands for the home, or for one of its attributes."""

    _worker: Worker
    _path: str

    def __getattr__(self, name: str) -> _Distant:
        return _Distant(self._worker, f"{self._path}.{name}".lstrip("."))

    def __call__(self, *arguments: Any) -> _Answer:
        return self._worker.call(self._path, *arguments)
