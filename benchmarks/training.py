"""One epoch over 40 distinct examples a task, packed as trees and as flat rows.

Both sides make one update for each task, and compute no activation twice.
"""

import tempfile
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from support.players import Scripted
from trl import SFTConfig, SFTTrainer

from agent_r import Progress, Run
from agent_r.core.examples import Conversation
from agent_r.models.chat_format import ChatFormat
from agent_r.models.settings import ModelSettings
from agent_r.models.weights import release_memory
from agent_r.train.encoding import Row, encode
from agent_r.train.packing import nest_packs
from agent_r.train.settings import TrainSettings
from agent_r.train.trainer import Trainer
from benchmarks.result import MODEL, Result

TASKS, EXAMPLES_A_TASK = 2, 40
_REPLY_TOKENS = 512


def data_set(tasks: int) -> list[Conversation]:
    """The `paper` preset's revisions of a scripted player: the first tasks that give 40."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"preset": "paper", "tasks": "200-260", "revise.max_good": 0}
        run = Run(folder, settings, model=Scripted(mistakes=0.6))
        run.collect()
        run.revise()
        groups = [list(group) for _, group in groupby(run.examples(), lambda each: each.task)]
    full = [group for group in groups if len(group) == EXAMPLES_A_TASK][:tasks]
    assert len(full) == tasks
    return [example.conversation() for group in full for example in group]


def packed_epoch(model: ModelSettings, conversations: list[Conversation], **changes) -> float:
    trainer = Trainer(model, TrainSettings(epochs=1, batch_tokens=1, **changes), seed=0)
    began = time.perf_counter()
    trainer.fit(conversations, _REPLY_TOKENS, Progress())
    return time.perf_counter() - began


def flat_epoch(model: ModelSettings, rows: list[Row], rows_a_pass: int, lora_rank=0) -> float:
    labels = [[t if at in row.targets else -100 for at, t in enumerate(row.tokens)] for row in rows]
    dataset = Dataset.from_dict({"input_ids": [row.tokens for row in rows], "labels": labels})
    lora = LoraConfig(r=lora_rank, target_modules="all-linear") if lora_rank else None
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=rows_a_pass,
            gradient_accumulation_steps=EXAMPLES_A_TASK // rows_a_pass,
            train_sampling_strategy="group_by_length" if rows_a_pass > 1 else "random",
            activation_checkpointing=False,
            max_length=None,
            bf16=model.device != "cpu",
            use_cpu=model.device == "cpu",
            save_strategy="no",
            disable_tqdm=True,
            model_init_kwargs={"dtype": "bfloat16" if lora else "float32"},
        )
        flat = SFTTrainer(model.name, config, train_dataset=dataset, peft_config=lora)
        began = time.perf_counter()
        flat.train()
        return time.perf_counter() - began


def rows_of(model: ModelSettings, conversations: list[Conversation]) -> list[Row]:
    chat = ChatFormat.load(model.name, {})
    return [row for each in conversations for row in encode(each, chat, 8192, _REPLY_TOKENS)]


def sharing(rows: list[Row]) -> str:
    packed = sum(pack.size for pack in nest_packs(rows, TrainSettings().pack_tokens))
    return f"{sum(len(row.tokens) for row in rows)} tokens pack into {packed}"


def measure(out: Path) -> Iterator[Result]:
    model, conversations = ModelSettings(name=MODEL, device="cpu"), data_set(TASKS)
    ours, rows = packed_epoch(model, conversations), rows_of(model, conversations)
    release_memory()
    baseline = flat_epoch(model, rows, 1)  # one row a pass has no padding
    notes = f"against TRL, both in float32; {sharing(rows)}"
    yield Result("train_vs_flat", ours, baseline, "s an epoch", notes)
