"""Doing jobs on a Ray cluster. It knows nothing of what they are, and imports Ray only if used."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agent_r.core.errors import AgentRError, Outage

_LOSSES_A_TASK = 4


class WorkerLost(Outage):
    """The worker died, which is seldom the fault of the task."""


async def despite_lost_workers(work: Callable[[], Awaitable[None]]) -> None:
    for _ in range(_LOSSES_A_TASK - 1):
        with suppress(WorkerLost):
            return await work()
    await work()


def import_ray() -> None:
    # Under `uv run`, Ray would make every worker build the environment again.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray  # noqa: F401
    except ImportError:
        raise AgentRError(
            "--ray-address needs agent-r's `ray` extra. Install it, on Python 3.14."
        ) from None
