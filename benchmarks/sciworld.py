"""Gold paths through our adapter and through the package's public `step`, turn and turn about."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from support.sciworld_player import java_under

from agent_r.core.simulator import closing
from agent_r.envs.sciworld import SciWorld, SciWorldOptions
from agent_r.envs.sciworld.splits import TASKS
from benchmarks.result import Result

WARM_UP, TIMED = 3840, (536, 1816, 3168, 4170, 4283)


def measure(out: Path) -> Iterator[Result]:
    yield from asyncio.run(_measure())


async def _measure() -> list[Result]:
    from scienceworld import ScienceWorldEnv

    options = SciWorldOptions(jvms=1)
    env, package = SciWorld(options), ScienceWorldEnv()
    (their_jvm,) = java_under()
    async with closing([env]):
        await _time_steps(env, package, WARM_UP)
        times = [pair for task in TIMED for pair in await _time_steps(env, package, task)]
        seats = env.tasks("test")[:: 200 // options.games_per_jvm][: options.games_per_jvm]
        for episode in [await env.start(task) for task in seats]:
            await episode.step("wait1")
        (our_jvm,) = set(java_under()) - {their_jvm}
        memory = _megabytes(our_jvm), _megabytes(their_jvm)
    package.close()
    ours, theirs = (1000 * sum(side) / len(times) for side in zip(*times, strict=True))
    games = f"resident, holding {len(seats)} games; the package's JVM holds one"
    return [
        Result("sciworld_step", ours, theirs, "ms", f"mean of {len(times)} gold steps"),
        Result("sciworld_jvm_memory", *memory, "MB", games),
    ]


async def _time_steps(env: SciWorld, package, task: int) -> list[tuple[float, float]]:
    moves, episode, times = env.solve(task), await env.start(task), []
    package.load(*TASKS[task])
    for move in moves:
        began = time.perf_counter()
        await episode.step(move.action)
        between = time.perf_counter()
        package.step(move.action)
        times.append((between - began, time.perf_counter() - between))
    episode.close()
    return times


def _megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6
