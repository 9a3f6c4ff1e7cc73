"""Working on many tasks at once, so that one failure costs one task."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from agent_r.core.errors import AgentRError, BudgetSpent, Outage

_ATTEMPTS = 2
_FAILURES_IN_A_ROW = 8


async def together[T](jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but no job outlives a failure.

    A spent budget lets the others finish, since their requests are already paid for.
    """
    futures = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*futures)
    except BaseException as error:
        if not isinstance(error, BudgetSpent):
            for future in futures:
                future.cancel()
        await asyncio.gather(*futures, return_exceptions=True)
        raise


async def for_each[T](
    items: Sequence[T], work: Callable[[T], Awaitable[None]], concurrency: int
) -> dict[T, str]:
    """Do `work` on each item, and return the causes for those that still fail after a retry."""
    waiting = iter(items)
    failures: dict[T, str] = {}
    in_a_row = 0

    async def attempt(item: T) -> None:
        nonlocal in_a_row
        for _ in range(_ATTEMPTS):
            try:
                await work(item)
            except Outage as outage:
                failures[item] = str(outage)
            else:
                failures.pop(item, None)
                in_a_row = 0
                return
        in_a_row += 1
        if in_a_row >= _FAILURES_IN_A_ROW:
            raise stopped_by(f"{in_a_row} tasks in a row failed", failures[item])

    async def worker() -> None:
        for item in waiting:
            await attempt(item)
            await asyncio.sleep(0)  # work that never waits would otherwise hold off Ctrl-C

    await together(worker() for _ in range(min(concurrency, len(items))))
    return failures


def stopped_by(what: str, cause: str) -> AgentRError:
    return AgentRError(f"{what}: {cause.rstrip('.')}. Once that is mended, run the command again.")
