"""One epoch over 40 distinct examples a task, packed as trees and as flat rows."""

import tempfile
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import torch
from datasets import Dataset
from support.players import Scripted
from trl import SFTConfig, SFTTrainer

from agent_r import Progress, Run
from agent_r.core.examples import Conversation
from agent_r.models.settings import ModelSettings
from agent_r.models.weights import has_bfloat16, release_memory
from agent_r.train.encoding import encode
from agent_r.train.packing import nest_packs
from agent_r.train.settings import TrainSettings
from agent_r.train.trainer import Trainer
from benchmarks.result import MODEL, Result

TASKS, EXAMPLES_A_TASK = 2, 40


def data_set() -> list[Conversation]:
    """The `paper` preset's revisions of a scripted player: the first tasks that give 40."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"preset": "paper", "tasks": "200-260", "revise.max_good": 0}
        run = Run(folder, settings, model=Scripted(mistakes=0.6))
        run.collect()
        run.revise()
        groups = [list(group) for _, group in groupby(run.examples(), lambda each: each.task)]
    full = [group for group in groups if len(group) == EXAMPLES_A_TASK][:TASKS]
    assert len(full) == TASKS
    return [example.conversation() for group in full for example in group]


def measure(out: Path) -> Iterator[Result]:
    conversations, bfloat16 = data_set(), has_bfloat16(torch.device("cpu"))
    # One update a task on both sides.
    settings = TrainSettings(epochs=1, batch_tokens=1)
    trainer = Trainer(ModelSettings(name=MODEL, device="cpu"), settings, seed=0)
    began = time.perf_counter()
    trainer.fit(conversations, 512, Progress())
    ours = time.perf_counter() - began

    rows = [row for each in conversations for row in encode(each, trainer.chat, 8192, 512)]
    del trainer
    release_memory()
    labels = [[t if at in row.targets else -100 for at, t in enumerate(row.tokens)] for row in rows]
    dataset = Dataset.from_dict({"input_ids": [row.tokens for row in rows], "labels": labels})
    with tempfile.TemporaryDirectory() as folder:
        # One row a pass has no padding, and no activation is computed twice.
        config = SFTConfig(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=EXAMPLES_A_TASK,
            gradient_checkpointing=False,
            max_length=None,
            bf16=bfloat16,
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
            model_init_kwargs={"dtype": "float32"},
        )
        flat = SFTTrainer(MODEL, config, train_dataset=dataset)
        began = time.perf_counter()
        flat.train()
        baseline = time.perf_counter() - began

    tokens = sum(len(row.tokens) for row in rows)
    packed = sum(pack.size for pack in nest_packs(rows, settings.pack_tokens))
    precision = "bfloat16 autocast" if bfloat16 else "float32"
    notes = f"against TRL, both in {precision}; {tokens} tokens pack into {packed}"
    yield Result("train_vs_flat", ours, baseline, "s an epoch", notes)
