"""64 trees at the paper's settings, through the command, against a slow scripted server."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from support.servers import FakeServer, completion

from benchmarks.result import Result

TREES, SLOTS, LATENCY = 64, 64, 0.2
REFERENCE_REQUESTS_A_TREE = 605


def measure(out: Path) -> Iterator[Result]:
    slots = threading.Semaphore(SLOTS)

    def slowly(body: dict) -> tuple:
        with slots:
            time.sleep(LATENCY)
        return completion(body, mistakes=0.75)

    server = FakeServer(slowly)
    with tempfile.TemporaryDirectory() as folder:
        options = ["--preset", "paper", "--tasks", f"train:{TREES}", "--out", folder, "--json"]
        model = ["--model", "fake", "--base-url", server.url]
        began = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-m", "agent_r", "collect", *options, *model]
        )
        ours = time.perf_counter() - began
    server.shutdown()
    requests = json.loads(printed)["model_requests"] / TREES
    notes = f"{requests:.0f} requests a tree; the baseline is computed, not run"
    yield Result("search_remote", ours, TREES * REFERENCE_REQUESTS_A_TREE * LATENCY, "s", notes)
