"""Fine-tuning a model on conversations, and saving it for plain `from_pretrained`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from agent_r.core.errors import AgentRError, ContextOverflow
from agent_r.core.examples import Conversation
from agent_r.core.progress import Progress
from agent_r.core.seeds import seeded
from agent_r.models import weights
from agent_r.models.chat_format import ChatFormat
from agent_r.models.settings import ModelSettings
from agent_r.models.tree_attention import enable_tree_attention
from agent_r.train.encoding import Row, encode
from agent_r.train.packed_forward import summed_loss
from agent_r.train.packing import make_batches, make_packs
from agent_r.train.report import TrainingReport
from agent_r.train.settings import TrainSettings

_MAX_GRADIENT_NORM = 1.0


class Trainer:
    def __init__(self, model: ModelSettings, settings: TrainSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._device = weights.choose_device(model.device)
        self._saved_dtype = weights.choose_dtype(model, self._device)
        native = settings.precision == "auto" and weights.has_bfloat16(self._device)
        self._bfloat16 = native or settings.precision == "bfloat16"
        self.chat = ChatFormat.load(model.name, model.template_args)
        # Small updates vanish in 16 bits, so only frozen weights may have them.
        frozen_in_16_bits = settings.lora_rank and self._saved_dtype == torch.bfloat16
        dtype = torch.bfloat16 if frozen_in_16_bits and self._bfloat16 else torch.float32
        self.network = weights.load_network(model.name, self._device, dtype)
        self._context_tokens = weights.context_of(self.network, model)
        shape = enable_tree_attention(self.network, self._context_tokens)
        self._query_group = shape[3] if shape else None
        torch.manual_seed(seed)
        if settings.activation_checkpointing:
            self.network.activation_checkpointing_enable({"use_reentrant": False})
        if settings.lora_rank:
            self.network = _with_lora(self.network, settings.lora_rank)
        self.network.train()

    def fit(
        self, conversations: Sequence[Conversation], reply_tokens: int, progress: Progress
    ) -> TrainingReport:
        """Advances `progress` by 1 in all."""
        settings = self._settings
        groups, too_long = self._encode(conversations, reply_tokens)
        batches = [
            batch
            for epoch in range(settings.epochs)
            for batch in make_batches(groups, settings.batch_tokens, seeded(self._seed, epoch))
        ]
        parameters = [weight for weight in self.network.parameters() if weight.requires_grad]
        peak = settings.learning_rate or (2e-4 if settings.lora_rank else 2e-5)
        optimizer = torch.optim.AdamW(parameters, weight_decay=settings.weight_decay, fused=True)
        losses = []
        for update, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = peak * _schedule(
                update, len(batches), settings.warmup
            )
            try:
                losses.append(self.accumulate_gradients(batch))
            except torch.OutOfMemoryError:
                raise AgentRError(
                    "Out of memory. Lower train.pack_tokens, or set "
                    "train.activation_checkpointing or train.lora_rank."
                ) from None
            norm = torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
            if not norm.isfinite():
                raise AgentRError("Training diverged. Lower train.learning_rate.")
            optimizer.step()
            optimizer.zero_grad()
            progress.advance(1 / len(batches))
        targets = sum(len(row.targets) for group in groups for row in group)
        return TrainingReport(len(conversations) - too_long, too_long, targets, losses)

    def accumulate_gradients(self, batch: Sequence[Row]) -> float:
        """Of the mean loss over the batch's targets, which is returned."""
        targets, mean = sum(len(row.targets) for row in batch), 0.0
        for pack in make_packs(batch, self._settings.pack_tokens, share=bool(self._query_group)):
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
                loss = summed_loss(self.network, pack, self._query_group) / targets
            loss.backward()
            mean += loss.item()
        return mean

    def save(self, folder: Path) -> None:
        network = self.network
        if self._settings.lora_rank:
            network.save_pretrained(folder / "adapter", save_embedding_layers=False)
            network = network.merge_and_unload()
        network.to(self._saved_dtype).save_pretrained(folder)
        self.chat.tokenizer.save_pretrained(folder)

    def _encode(
        self, conversations: Sequence[Conversation], reply_tokens: int
    ) -> tuple[list[list[Row]], int]:
        groups: defaultdict[object, list[Row]] = defaultdict(list)
        too_long = 0
        for index, conversation in enumerate(conversations):
            try:
                rows = encode(conversation, self.chat, self._context_tokens, reply_tokens)
            except ContextOverflow:
                too_long += 1
            else:
                groups[conversation.group or index] += rows
        if not any(groups.values()):
            raise AgentRError(
                f"There is no token to train on: {too_long} of {len(conversations)} examples do "
                f"not fit {self._context_tokens} tokens. Raise model.context_tokens, or lower "
                "play.max_tokens."
            )
        return [rows for rows in groups.values() if rows], too_long


def _with_lora(network: Any, rank: int) -> Any:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return get_peft_model(network, config)


def _schedule(update: int, updates: int, warmup: float) -> float:
    """Never zero, so that every update of a short run counts."""
    rising = math.ceil(warmup * updates)
    if update < rising:
        return (update + 1) / (rising + 1)
    return (1 + math.cos(math.pi * (update - rising) / (updates - rising))) / 2
