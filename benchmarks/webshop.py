"""How soon WebShop is ready, and what a step costs. Needs its data; baselines are the budgets."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from agent_r.envs.webshop import WebShop
from benchmarks.result import Result

READY_SECONDS, STEP_MS = 3, 2
_FIRST_SEARCH = "from agent_r.envs.webshop import WebShop; WebShop().start(0).step('search[rug]')"


def measure(out: Path) -> Iterator[Result]:
    shop, starts, steps = WebShop(), [], []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", _FIRST_SEARCH], check=True)
        starts.append(time.perf_counter() - began)
    notes = "a new process, up to its first search; the baseline is the budget"
    yield Result("webshop_ready", median(starts), READY_SECONDS, "s", notes)

    for task in shop.tasks("test"):
        visit, goal = shop.start(task), shop.goals[task]
        first = shop.index.search(goal.text)[0]
        options = [values[0] for values in first.options.values() if values]
        labels = ["Next >", "< Prev", first.asin, "Features", "< Prev", *options, "Buy Now"]
        for action in [f"search[{goal.text}]", *(f"click[{label}]" for label in labels)]:
            began = time.perf_counter()
            visit = visit.fork()
            visit.step(action)
            steps.append(1000 * (time.perf_counter() - began))
    slow = quantiles(steps, n=100)[-1]
    notes = f"median of {len(steps)}, with a snapshot; 99% under {slow:.2f} ms; against the budget"
    yield Result("webshop_step", median(steps), STEP_MS, "ms", notes)
