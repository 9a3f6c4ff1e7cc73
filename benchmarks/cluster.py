"""Search on Ray: what it adds to each tree, and what a second worker gains when a server is slow.

The nodes, the driver and the scripted server share this machine, in a network of their own.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from support.players import Scripted
from support.ray_cluster import cluster, run_isolated, why_not
from support.servers import FakeServer, completion

from agent_r import Progress, Run
from benchmarks.result import Result

TREES, CONCURRENCY, LATENCY = 192, 8, 0.05
QUICK_TREES, REPEATS = 256, 3
NODE = {"num_cpus": 1}


def measure(out: Path) -> Iterator[Result]:
    if reason := why_not():
        print(f"Skipped: {reason}.", file=sys.stderr)
        return
    yield from overhead()
    yield from speed_up()


def overhead() -> Iterator[Result]:
    found = _isolated("overhead")
    ray, local = (1000 * found[name] / QUICK_TREES for name in ("ray", "local"))
    notes = (
        f"one worker against no Ray, with a model that answers at once: {ray - local:.1f} ms more "
        f"a tree of {found['requests'] / QUICK_TREES:.0f} requests, and {found['start']:.1f} s to "
        "connect, start the worker and leave"
    )
    yield Result("ray_overhead", ray, local, "ms a tree", notes)


def speed_up() -> Iterator[Result]:
    (one, two), local = _isolated("on_workers"), _isolated("without_ray")
    notes = (
        f"{TREES} trees, {CONCURRENCY} at once on each worker, {LATENCY} s a request; with "
        f"start-up {two[1]:.1f} s against {one[1]:.1f} s; no Ray and {2 * CONCURRENCY} at once "
        f"takes {local[0]:.1f} s"
    )
    yield Result("ray_two_workers", two[0], one[0], "s", notes)


def _isolated(part: str) -> Any:
    status, output = run_isolated(sys.executable, "-m", "benchmarks.cluster", part)
    if status:
        raise RuntimeError(output)
    return json.loads(output.splitlines()[-1])


class _Clock(Progress):
    def begin(self, stage: str, total: float) -> None:
        self.began = time.perf_counter()

    def advance(self, amount: float) -> None:
        self.ended = time.perf_counter()


def _collect(settings: dict, model: Scripted | None = None) -> tuple[float, float, int]:
    """Seconds for the search itself, seconds in all, and requests."""
    with tempfile.TemporaryDirectory() as folder:
        began, clock = time.perf_counter(), _Clock()
        found = Run(folder, settings, model=model, progress=clock).collect()
        return clock.ended - clock.began, time.perf_counter() - began, found.model_requests


def _overhead() -> dict:
    def quick(**settings: str) -> tuple[float, float, int]:
        from support.players import _game_after

        _game_after.cache_clear()  # a worker begins with none
        return _collect({"tasks": f"train:{QUICK_TREES}", **settings}, Scripted(remember=False))

    with cluster(NODE) as nodes:
        pairs = [(quick(), quick(ray_address=nodes.address)) for _ in range(REPEATS)]
    return {
        "local": median(local[0] for local, _ in pairs),
        "ray": median(ray[0] for _, ray in pairs),
        "start": median(ray[1] - ray[0] for _, ray in pairs),
        "requests": pairs[0][0][2],
    }


def _slow_server(concurrency: int) -> dict:
    def slowly(body: dict) -> tuple:
        time.sleep(LATENCY)
        return completion(body)

    model = {"name": "fake", "base_url": FakeServer(slowly).url}
    return {"model": model, "tasks": f"train:{TREES}", "concurrency": concurrency}


def _on_workers() -> tuple:
    with cluster(NODE) as nodes:
        settings = _slow_server(CONCURRENCY) | {"ray_address": nodes.address}
        one = _collect(settings)
        nodes.add_node(**NODE)
        return one, _collect(settings)


def _without_ray() -> tuple:
    return _collect(_slow_server(2 * CONCURRENCY))


if __name__ == "__main__":
    parts = {"overhead": _overhead, "on_workers": _on_workers, "without_ray": _without_ray}
    print(json.dumps(parts[sys.argv[1]]()))
