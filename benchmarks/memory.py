"""Training's peak memory on one row of 8,192 tokens, against one that just fills a pack."""

import multiprocessing
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from agent_r.models.settings import ModelSettings
from agent_r.train.encoding import Row
from agent_r.train.settings import TrainSettings
from agent_r.train.trainer import Trainer
from benchmarks.result import MODEL, Result

LONG = 8192


def peak_gigabytes(length: int) -> float:
    """A quarter of the tokens are trained, as in the set of `train_vs_flat`."""
    trainer = Trainer(ModelSettings(name=MODEL, device="cpu"), TrainSettings(), seed=0)
    trainer.accumulate_gradients([Row(tuple(range(length)), list(range(1, length, 4)))])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(out: Path) -> Iterator[Result]:
    context, pack = multiprocessing.get_context("spawn"), TrainSettings().pack_tokens
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        peaks = fresh.map(peak_gigabytes, [LONG, pack])
        yield Result("train_memory", *peaks, "GB", f"{LONG} tokens against {pack}")
