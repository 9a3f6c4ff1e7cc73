import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from agent_r.core.section import Section

CommandFormat = Literal["messages", "xtuner", "ms-swift", "axolotl", "llama-factory", "trl"]
_NOT_FOR_LAUNCH = ("__num_processes", "__num_machines", "__rdzv", "__use_", "__fsdp", "__deepspeed")


class TrainSettings(Section):
    base: str | None = None
    """The weights to train, where the examples came from a served model."""
    epochs: PositiveInt = 2
    """Passes over the examples."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. By default 2e-5, or 2e-4 with LoRA."""
    warmup: float = Field(default=0.05, ge=0, le=1)
    """The share of the updates over which the rate rises. A cosine decay follows."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    batch_tokens: PositiveInt = 8192
    """About how many tokens make one update. A shared prefix counts once."""
    pack_tokens: PositiveInt = 4096
    """The most tokens whose activations are held at once, which bounds memory. An update with a
    longer example recomputes them, as with `activation_checkpointing`."""
    lora_rank: NonNegativeInt = 0
    """Train a LoRA adapter of this rank on all linear layers; 0 trains every weight."""
    activation_checkpointing: bool = False
    """Trade about a third more time for much less memory."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic; trained weights stay float32. `auto` is bfloat16 where the model is and
    the hardware has it, unless all weights of a model under 1B are trained."""
    keep_history: bool = True
    """Keep the demonstrations and earlier iterations' examples in the mix."""
    chat_data: str | None = None
    """General conversations to mix in: a ShareGPT or messages file."""
    agent_share: float = Field(default=0.2, gt=0, le=1)
    """With `chat_data`, the share of rows that are agent examples (the paper's eta)."""
    env_weights: dict[str, Annotated[float, Field(ge=0, le=100)]] = {}
    """By environment, how often an epoch uses each of its examples. The default is 1."""
    processes: PositiveInt = 1
    """Train in this many processes, one for each GPU, started by `accelerate launch`."""
    sharded: bool = False
    """Divide weights, gradients and optimizer state among the processes (FSDP) instead of DDP."""
    launch: list[str] = []
    """More arguments for `accelerate launch`, such as `--gpu_ids 2,3`."""
    command: list[str] | None = None
    """An outside trainer, which reads `{data}` and `{model}` and saves a model in `{output}`."""
    command_format: CommandFormat | None = None
    """The export format of `{data}`. By default `messages`."""
    trackers: list[Literal["tensorboard", "wandb"]] = []
    """Where to log each update: `tensorboard`, `wandb` or both."""
    save_minutes: NonNegativeFloat = 15
    """Minutes between the save points from which interrupted training goes on; 0 for none."""
    keep_checkpoints: NonNegativeInt = 2
    """How many superseded checkpoints, the newest, keep their weights."""

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or (2e-4 if self.lora_rank else 2e-5)

    @field_validator("launch", "command", "trackers", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        return shlex.split(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.processes == 1 and (self.sharded or self.launch):
            raise ValueError("train.sharded and train.launch need train.processes above 1")
        for word in self.launch:
            if word.replace("-", "_").startswith(_NOT_FOR_LAUNCH):
                raise ValueError(
                    f"train.launch cannot take {word}. Use train.processes and train.sharded, or "
                    "train.command for several machines or DeepSpeed"
                )
        if self.command is None:
            return self
        if not all(any(slot in word for word in self.command) for slot in ("{data}", "{output}")):
            raise ValueError("train.command must hold {data} and {output}")
        for name in ("processes", "trackers", "chat_data"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"train.command trains in its own way, so unset train.{name}")
        return self


class WarmStartSettings(Section):
    demonstrations: str | None = None
    """`solver`, or a file of demonstrations, to train on before the first search."""
    tasks: str = "train:48"
    """The tasks that the solver demonstrates."""
    max_steps: PositiveInt | None = None
    """Leave out those that the solver needs more steps for."""
    epochs: PositiveInt = 2
    """Passes over the demonstrations."""
    learning_rate: PositiveFloat | None = None
    """By default, `train.learning_rate`."""
