"""Search and training on a CUDA device in bfloat16, with random weights of Llama-3.2-1B's shape."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from support.players import Scripted
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from agent_r import Model, Request, Run
from agent_r.models.local import LocalModel
from agent_r.models.settings import ModelSettings
from agent_r.models.weights import release_memory
from benchmarks import search, training
from benchmarks.peers import ContinuousBatching, Serial
from benchmarks.result import MODEL, Result

SHAPE = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
REPLY_TOKENS = 32  # random weights never end a reply
TRAINED_TASKS = 4
# CUDA graphs made continuous batching slower, and TRL runs out of 80 GB with 20 rows.
BATCHING, BATCHING_TREES = {"num_blocks": 16384, "max_batch_tokens": 2048}, 16
ROWS_A_PASS = 8


def save_random_model(folder: Path) -> ModelSettings:
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = AutoModelForCausalLM.from_config(LlamaConfig(**SHAPE), dtype=torch.bfloat16)
    network.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return ModelSettings(name=str(folder), device="cuda")


def scripted_requests(tasks: str) -> list[list[Request]]:
    recording = search.Recording(Scripted())
    with tempfile.TemporaryDirectory() as folder:
        settings = {"tasks": tasks, "search": search.SEARCH, "play.max_tokens": REPLY_TOKENS}
        Run(folder, settings, model=recording).collect()
    return list(recording.trees.values())


def timed(name: str, model: Model, trees: list[list[Request]], at_once: int) -> float:
    seconds = asyncio.run(search.replay(name, model, trees, at_once))
    release_memory()
    return seconds


def searching(model: ModelSettings) -> Iterator[Result]:
    trees = scripted_requests("train:64")
    timed("warming up", LocalModel.load(model), trees[:4], 4)
    ours = timed("ours", LocalModel.load(model), trees, len(trees))
    few = search.spread([request for tree in trees for request in tree], search.SERIAL_REQUESTS)
    serial = timed("generate", Serial(model.name, "bfloat16", "cuda"), [few], 1)
    yield Result("gpu_search_vs_serial", ours, serial, search.UNIT, f"{len(trees)} trees")
    peer = ContinuousBatching(model.name, "bfloat16", few[0].n, "cuda", **BATCHING)
    batching = timed("continuous batching", peer, trees, BATCHING_TREES)
    yield Result("gpu_search_vs_best_peer", ours, batching, search.UNIT, "continuous batching")


def fine_tuning(model: ModelSettings) -> Iterator[Result]:
    conversations = training.data_set(TRAINED_TASKS)
    rows = training.rows_of(model, conversations)
    for name, rank in (("gpu_train_vs_flat", 0), ("gpu_train_vs_flat_lora", 16)):
        for _ in range(2):  # the first time loads and plans kernels
            ours = training.packed_epoch(model, conversations, lora_rank=rank)
            release_memory()
            flat = training.flat_epoch(model, rows, ROWS_A_PASS, rank)
            release_memory()
        yield Result(name, ours, flat, "s an epoch", f"against TRL; {training.sharing(rows)}")


def measure(out: Path) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        model = save_random_model(Path(folder))
        yield from searching(model)
        yield from fine_tuning(model)
