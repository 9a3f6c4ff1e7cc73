"""Calling code that may hang, whether it blocks or awaits."""

import asyncio
import inspect
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_limit: ContextVar[asyncio.Timeout] = ContextVar("limit")


class Overdue(BaseException):
    """Not an `Exception`, so that the code that hangs does not catch it and carry on."""


async def call_within(seconds: float | None, method: Callable[..., Any], *arguments: object) -> Any:
    if not inspect.isawaitable(result := _call_with_alarm(seconds, method, arguments)):
        return result
    try:
        async with asyncio.timeout(seconds) as limit:
            token = _limit.set(limit)
            try:
                return await result
            finally:
                _limit.reset(token)
    except TimeoutError:
        if limit.expired():
            raise Overdue from None
        raise


@contextmanager
def queueing() -> Iterator[None]:
    """Stops the clock, while a call waits for its turn at a pool."""
    limit, now = _limit.get(None), asyncio.get_running_loop().time
    if limit is None or (deadline := limit.when()) is None or limit.expired():
        yield
        return
    left = deadline - now()
    limit.reschedule(None)
    try:
        yield
    finally:
        limit.reschedule(now() + left)


def _call_with_alarm(
    seconds: float | None, method: Callable[..., Any], arguments: tuple[object, ...]
) -> Any:
    """Only a signal can break into a blocking call, and only on the main thread."""
    possible = (
        hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    )
    if not (seconds and possible) or signal.getitimer(signal.ITIMER_REAL)[0]:
        return method(*arguments)
    before = signal.signal(signal.SIGALRM, _ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return method(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _ring(*_: object) -> None:
    raise Overdue
