"""Seconds an expansion, on the requests of a real search by the demo's warm-started model."""

import asyncio
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from support.real_servers import running, write_gguf

from agent_r import Completion, Model, Request, Run
from agent_r.core.concurrency import for_each
from agent_r.models.budget import Wrapped
from agent_r.models.local import LocalModel
from agent_r.models.served import ServedModel
from agent_r.models.settings import ModelSettings
from agent_r.models.weights import has_bfloat16
from benchmarks.peers import ContinuousBatching, Serial
from benchmarks.result import Result

TASKS = "validation"
SEARCH = {"expansions": 4, "width": 4, "min_p": 0, "stall": 0, "recombine": False}
SERIAL_REQUESTS, PEER_TREES, UNIT = 10, 10, "s an expansion"
# The best of the settings tried for each peer.
BATCHING_TREES = 2
LLAMA_TREES, LLAMA_OPTIONS = 1, ["--parallel", 4, "--ctx-size", 8192, "--threads", os.cpu_count()]


class Recording(Wrapped):
    def __init__(self, inner: Model) -> None:
        super().__init__(inner)
        self.trees: defaultdict[object, list[Request]] = defaultdict(list)

    async def sample(self, request: Request) -> Completion:
        self.trees[request.messages[1]].append(request)
        return await super().sample(request)


def warm_started(out: Path) -> str:
    """Untrained, the model rambles until it is cut off, which is no one's real work."""
    return Run(out / "model", {"preset": "demo"}).warm_start().checkpoint


def record(model: str) -> list[list[Request]]:
    recording = Recording(LocalModel.load(ModelSettings(name=model)))
    settings = {"preset": "demo", "warm_start.demonstrations": None, "tasks": TASKS}
    with tempfile.TemporaryDirectory() as folder:
        Run(folder, settings | {"search": SEARCH}, model=recording).collect()
    return list(recording.trees.values())


async def replay(name: str, model: Model, trees: list[list[Request]], at_once: int) -> float:
    """With new seeds, so that no engine's replies happen to be the recorded ones."""
    tokens = []

    async def grow(tree: int) -> None:
        for request in trees[tree]:
            completion = await model.sample(replace(request, seed=request.seed + 1))
            tokens.append(sum(map(len, completion.texts)) / request.n)

    began = time.perf_counter()
    if failures := await for_each(range(len(trees)), grow, at_once):
        raise RuntimeError(failures)
    seconds = (time.perf_counter() - began) / len(tokens)
    await model.close()
    work = f"{len(tokens)} expansions, {sum(tokens) / len(tokens):.0f} characters a reply"
    print(f"  {name}: {seconds:.3f} s an expansion ({work})", file=sys.stderr)
    return seconds


def llama_server(
    model: str, trees: list[list[Request]], options: list, at_once: int, program="llama-server"
) -> float:
    async def run(url: str) -> float:
        client = await ServedModel.connect(ModelSettings(name="any", base_url=url))
        return await replay("llama-server", client, trees, at_once)

    with tempfile.TemporaryDirectory() as folder:
        weights = write_gguf(model, Path(folder, "model.gguf"))
        with running(program, "--model", weights, *options) as url:
            return asyncio.run(run(url))


def spread(items: list, count: int) -> list:
    return [items[index * len(items) // count] for index in range(count)]


def measure(out: Path) -> Iterator[Result]:
    model = warm_started(out)
    everything = record(model)
    few = spread(everything, PEER_TREES)
    fastest = "bfloat16" if has_bfloat16(torch.device("cpu")) else "float32"

    def ours(dtype: str, trees: list[list[Request]]) -> float:
        engine = LocalModel.load(ModelSettings(name=model, dtype=dtype, device="cpu"))
        return asyncio.run(replay(f"ours in {dtype}", engine, trees, len(trees)))

    requests = spread([request for tree in everything for request in tree], SERIAL_REQUESTS)
    serial = asyncio.run(replay("generate", Serial(model, fastest), [requests], 1))
    batching = ContinuousBatching(model, fastest, requests[0].n)
    name = f"continuous batching in {fastest}"
    peers = {name: asyncio.run(replay(name, batching, few, BATCHING_TREES))}
    if shutil.which("llama-server"):
        peers["llama-server in Q8_0"] = llama_server(model, few, LLAMA_OPTIONS, LLAMA_TREES)
    best = min(peers, key=peers.__getitem__)
    beside = "" if len(peers) > 1 else " (llama-server is not on PATH)"

    for dtype in dict.fromkeys(["float32", fastest]):
        suffix = "" if dtype == "float32" else f"_{dtype}"
        notes = f"{dtype} against {fastest}, {len(everything)} trees"
        yield Result(f"search_vs_serial{suffix}", ours(dtype, everything), serial, UNIT, notes)
        seconds, notes = ours(dtype, few), f"{dtype} against {best}{beside}, {len(few)} trees"
        yield Result(f"search_vs_best_peer{suffix}", seconds, peers[best], UNIT, notes)
        if dtype == "float32" and (own_build := os.environ.get("LLAMA_SERVER")):
            native = llama_server(model, few, LLAMA_OPTIONS, LLAMA_TREES, own_build)
            yield Result("search_vs_native", seconds, native, UNIT, "float32 against Q8_0")
