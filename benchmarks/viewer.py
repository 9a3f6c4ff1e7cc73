"""Opening 1,000 trees in `view`, panning 2,000 nodes, and `report` at 7,000 trees.

Opening and panning are set against their goals, and the report against linear growth, which its
size limit keeps it well under.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import median, quantiles
from subprocess import DEVNULL, PIPE

from support.browser import chromium
from support.players import Scripted

from agent_r import Outcome, Run, Usage
from agent_r.core.tasks import Task
from agent_r.core.tree import Expanded, Planted, RolledOut, Tree
from agent_r.core.turns import Ending, Opening, Turn
from agent_r.runs.folder import RunFolder
from benchmarks.result import Result
from benchmarks.width import LARGE, SETTINGS, SMALL, Endless

TREES, NODES, EPISODES = 1000, 2000, 200
GOAL_SECONDS, GOAL_FRAME_MS = 1.0, 1000 / 30
COMMAND = [sys.executable, "-m", "agent_r"]
PAN = """async () => {
  const canvas = document.querySelector("canvas"), frames = [];
  for (let frame = 0; frame <= 120; frame++) {
    const key = ["ArrowLeft", "ArrowUp", "ArrowRight", "ArrowDown"][frame % 4];
    canvas.dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey: true }));
    await new Promise(requestAnimationFrame);
    frames.push(performance.now());
  }
  return frames.slice(1).map((at, before) => at - frames[before]);
}"""


def seed_run(path: Path) -> RunFolder:
    tasks = {"tasks": f"0-{SMALL - 1}", "eval.tasks": f"0-{EPISODES - 1}"}
    model = Scripted(mistakes=0.75, remember=False)
    dense = {"revise.max_revisions": 64}  # over 300,000 examples in 7,000 trees
    run = Run(path, SETTINGS | tasks | dense, envs=[Endless()], model=model)
    run.collect()
    run.revise()
    run.evaluate()
    return RunFolder(path)


def widen(folder: RunFolder, trees: int) -> None:
    """The same files again under further ids: they cost as much to read as new ones."""
    for place in folder.iteration(1).path.glob("*/textcraft"):
        for task in range(SMALL, trees):
            if not (copy := place / f"{task}.jsonl").exists():
                copy.hardlink_to(place / f"{task % SMALL}.jsonl")


def plant_large_tree(folder: RunFolder) -> None:
    rng, planted = Random(0), Planted("large", 0, Opening("", "A large tree."), "")
    tree, events = Tree(planted), [planted]
    while len(tree.nodes) < NODES:
        open_ = [node for node in tree.nodes if not node.children and len(node.turns) < 20]
        parent = rng.choice(open_[-4:] if rng.random() < 0.9 else open_)
        actions = [f"craft {rng.randrange(9)} planks using 1 oak log" for _ in range(4)]
        turns = [Turn(a, a, Outcome("", rng.random(), refused=rng.random() < 0.3)) for a in actions]
        events += [Expanded(parent.id, turns, Usage(), 4)]
        events += [RolledOut(len(tree.nodes), Ending.STEP_LIMIT)]
        for event in events[-2:]:
            tree.apply(event)
    folder.iteration(1).add_events(Task("large", 0), [*events, tree.totals()])


def viewing(folder: RunFolder) -> Iterator[Result]:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        times = []
        for last in (False, False, True):
            began, command = time.perf_counter(), [*COMMAND, "view", folder.path, "--json"]
            with subprocess.Popen(command, stdout=PIPE, stderr=DEVNULL) as server:
                try:
                    url = json.loads(server.stdout.readline())["url"]
                    listening = time.perf_counter()
                    page.goto(url)
                    page.wait_for_function("() => document.querySelector('.stat')")
                    times.append((time.perf_counter() - listening, listening - began))
                    if last:
                        frames = {}
                        page.goto(f"{url}#/trees/large/0")
                        page.wait_for_selector("canvas")
                        frames["whole"] = page.evaluate(PAN)
                        for _ in range(7):
                            page.keyboard.press("+")
                        frames["zoomed"] = page.evaluate(PAN)
                finally:
                    server.terminate()
    opening, starting = map(median, zip(*times, strict=True))
    notes = f"{TREES} trees, from the command to the overview; {starting:.2f} s until it listens"
    yield Result("view_open", starting + opening, GOAL_SECONDS, "s", f"{notes}; against the goal")
    for name, each in frames.items():
        notes = f"{NODES} nodes; median {median(each):.1f}; against 30 frames a second"
        slow = quantiles(each, n=20)[-1]
        yield Result(f"view_pan_{name}", slow, GOAL_FRAME_MS, "ms a frame, 95th percentile", notes)


def reporting(folder: RunFolder) -> tuple[float, float, dict]:
    began = time.perf_counter()
    with subprocess.Popen([*COMMAND, "report", folder.path, "--json"], stdout=PIPE) as it:
        reported = json.load(it.stdout)
        megabytes = os.wait4(it.pid, 0)[2].ru_maxrss / 1024
    return time.perf_counter() - began, megabytes, reported


def measure(out: Path) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = seed_run(Path(scratch))
        plant_large_tree(folder)
        widen(folder, TREES)
        yield from viewing(folder)
        small, _, _ = reporting(folder)
        widen(folder, LARGE)
        large, megabytes, reported = reporting(folder)
        examples = sum(
            1
            for task in range(SMALL)
            for _ in folder.iteration(1).examples_of(Task("textcraft", task))
        )
    notes = (
        f"{LARGE} trees and {examples * LARGE // SMALL} examples in {megabytes:.0f} MB, to a file "
        f"of {reported['bytes'] / 1e6:.1f} MB; {small:.2f} s for {TREES} trees"
    )
    yield Result("width_report", large, small * LARGE / TREES, "s", notes)
