"""Fine-tuning a model on conversations, and saving it for plain `from_pretrained`."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from agent_r.core.errors import AgentRError, ContextOverflow
from agent_r.core.examples import Conversation
from agent_r.core.progress import Progress, Share
from agent_r.core.seeds import derive_seed, seeded
from agent_r.models import cpu_linear, weights
from agent_r.models.chat_format import ChatFormat
from agent_r.models.settings import ModelSettings
from agent_r.models.tree_attention import enable_tree_attention
from agent_r.train.encoding import Row, encode
from agent_r.train.packed_forward import Passes
from agent_r.train.packing import Pack, divide, make_batches, make_packs, nest_packs
from agent_r.train.report import TrainingReport, Update
from agent_r.train.settings import TrainSettings
from agent_r.train.team import Team

_MAX_GRADIENT_NORM = 1.0
_FEWEST_WEIGHTS_FOR_BFLOAT16 = 10**9
_CPU = torch.device("cpu")
_IDLE = Pack([0], [0])
"""A pass that adds nothing to the loss."""


class Trainer:
    """In a `team` of several processes, every one makes the same calls in the same order."""

    def __init__(
        self, model: ModelSettings, settings: TrainSettings, seed: int, team: Team | None = None
    ) -> None:
        self._model, self._settings, self._seed = model, settings, seed
        self.team = team or Team(weights.choose_device(model.device))
        device = self.team.device
        self._saved_dtype = weights.choose_dtype(model, device)
        native = self._saved_dtype == torch.bfloat16 and weights.has_bfloat16(device)
        self._bfloat16 = (
            native if settings.precision == "auto" else settings.precision == "bfloat16"
        )
        self.chat = ChatFormat.load(model.name, model.template_args)
        # A network that is to be sharded need not fit one device.
        self.network = self._load(_CPU if self.team.sharded else device)
        if settings.precision == "auto" and not settings.lora_rank:
            # Rounding hides the first updates from the forward pass, which cost a small model its
            # gain. An adapter starts from zero, where nothing is hidden.
            self._bfloat16 &= self.network.num_parameters() >= _FEWEST_WEIGHTS_FOR_BFLOAT16
        if device == _CPU and not self._bfloat16 and cpu_linear.default_kernel_is_slow():
            cpu_linear.train_linear_layers(self.network)
        prepared = self.team.prepare(self.network, self._bfloat16)
        self._passes = Passes(prepared, self._query_group, self._bfloat16)
        self._trained = _trained_weights(self.network)
        self._optimizer = torch.optim.AdamW(
            self._trained.values(), weight_decay=settings.weight_decay, fused=True
        )
        self.losses: list[float] = []
        """One for each update made so far."""

    def fit(
        self,
        conversations: Sequence[Conversation],
        reply_tokens: int,
        progress: Progress,
        after_update: Callable[[Update], None] = lambda update: None,
    ) -> TrainingReport:
        """Makes the updates that are still to be made. Advances `progress` by 1 in all."""
        settings = self._settings
        groups, too_long = self._encode(conversations, reply_tokens)
        batches = [
            batch
            for epoch in range(settings.epochs)
            for batch in make_batches(groups, settings.batch_tokens, seeded(self._seed, epoch))
        ]
        share = Share(progress)
        for done in range(len(self.losses), len(batches)):
            rate = settings.peak_rate * _schedule(done, len(batches), settings.warmup)
            # Dropout then draws the same, whether or not training was interrupted.
            torch.manual_seed(derive_seed(self._seed, done, self.team.rank))
            loss, norm = self._update(batches[done], rate)
            self.losses.append(loss)
            after_update(Update(done + 1, len(batches), loss, rate, norm))
            share.reach((done + 1) / len(batches))
        targets = sum(len(row.targets) for group in groups for row in group)
        return TrainingReport(len(conversations) - too_long, too_long, targets, self.losses)

    def accumulate_gradients(self, batch: Sequence[Row]) -> float:
        """Of the mean loss over the whole batch's targets, which is returned."""
        team, targets, mean = self.team, sum(len(row.targets) for row in batch), 0.0
        packs = self._packs(divide(batch, team.size)[team.rank] if team.size > 1 else batch)
        self._choose_checkpointing(batch)
        # Processes exchange tensors during a pass, so all must make as many.
        packs += [_IDLE] * (team.most(len(packs)) - len(packs))
        for number, pack in enumerate(packs, 1):
            with team.accumulating(self._passes.network, last=number == len(packs)):
                mean += self._passes.backward(pack, team.size / targets)
        return team.total(mean) / team.size  # the team averages gradients too

    def save_state(self, folder: Path | None) -> None:
        """What training needs to go on, a file for each weight. Only the leader gives a folder."""
        for name, weight in self._trained.items():
            state = {"weight": weight.detach(), **self._optimizer.state.get(weight, {})}
            tensors = {key: self.team.whole(tensor) for key, tensor in state.items()}
            if folder:
                save_file(tensors, folder / f"{name}.safetensors")

    @torch.no_grad()
    def restore_state(self, folder: Path, losses: Sequence[float]) -> None:
        """Any number of processes can go on from what any other number saved."""
        for name, weight in self._trained.items():
            tensors = load_file(folder / f"{name}.safetensors")
            weight.copy_(self.team.own_part(tensors.pop("weight"), weight))
            self._optimizer.state[weight] = {
                key: tensor.to(self.team.device, copy=True)
                if key == "step"
                else self.team.own_part(tensor, weight)
                for key, tensor in tensors.items()
            }
        self.losses = list(losses)

    def save(self, folder: Path) -> None:
        """The end of training. Only the leader writes."""
        self._optimizer.state.clear()
        network = self._gathered() if self.team.sharded else self.network
        if not self.team.leads:
            return
        if self._settings.lora_rank:
            network.save_pretrained(folder / "adapter", save_embedding_layers=False)
            network = network.merge_and_unload()
        network.to(self._saved_dtype).save_pretrained(folder)
        self.chat.tokenizer.save_pretrained(folder)

    def _choose_checkpointing(self, batch: Sequence[Row]) -> None:
        settings, possible = self._settings, self.network.supports_gradient_checkpointing
        too_long = any(len(row.tokens) > settings.pack_tokens for row in batch)
        if settings.activation_checkpointing or (too_long and possible):
            self.network.activation_checkpointing_enable({"use_reentrant": False})
            self.network.disable_input_require_grads()  # or a hook would be added every update
        else:
            self.network.activation_checkpointing_disable()

    def _packs(self, rows: Sequence[Row]) -> list[Pack]:
        if not self._query_group:
            return list(make_packs(rows, 0))
        if self.team.sharded:  # every pass gathers weights, so all must go in step
            return list(make_packs(rows, self._settings.pack_tokens))
        packs = list(nest_packs(rows, self._settings.pack_tokens))
        # Replicas exchange gradients in the last pack, which must be a single pass.
        return [*packs, _IDLE] if self.team.size > 1 and packs and packs[-1].branches else packs

    def _load(self, device: torch.device) -> Any:
        settings = self._settings
        # Small updates vanish in 16 bits, so only frozen weights may have them.
        frozen_in_16_bits = settings.lora_rank and self._saved_dtype == torch.bfloat16
        dtype = torch.bfloat16 if frozen_in_16_bits and self._bfloat16 else torch.float32
        network = weights.load_network(self._model.name, device, dtype)
        self._context_tokens = weights.context_of(network, self._model)
        shape = enable_tree_attention(network, self._context_tokens)
        self._query_group = shape[3] if shape else None
        torch.manual_seed(self._seed)
        if settings.lora_rank:
            network = _with_lora(network, settings.lora_rank)
        return network.train()

    @torch.no_grad()
    def _gathered(self) -> Any:
        """For the leader, an unsharded network with the trained weights."""
        plain = self._load(_CPU) if self.team.leads else None
        for name, weight in self._trained.items():
            whole = self.team.whole(weight)
            if plain:
                plain.get_parameter(name).copy_(whole)
        return plain

    def _update(self, batch: Sequence[Row], rate: float) -> tuple[float, float]:
        """Returns the loss and the gradient's norm."""
        self._optimizer.param_groups[0]["lr"] = rate
        try:
            loss = self.accumulate_gradients(batch)
            norm = torch.nn.utils.clip_grad_norm_(self._trained.values(), _MAX_GRADIENT_NORM)
            if not (norm := self.team.whole(norm)).isfinite():
                raise AgentRError("Training diverged. Lower train.learning_rate.")
            self._optimizer.step()
        except torch.OutOfMemoryError:
            raise AgentRError(
                "Out of memory. Lower train.pack_tokens, or set train.activation_checkpointing, "
                "train.lora_rank or, on several devices, train.sharded."
            ) from None
        self._optimizer.zero_grad()
        return loss, norm.item()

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


def _trained_weights(network: Any) -> dict[str, Any]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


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
