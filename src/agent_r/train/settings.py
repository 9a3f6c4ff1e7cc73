from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from agent_r.core.section import Section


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
    """The most tokens in one forward pass, unless a single example is longer. Bounds memory."""
    lora_rank: NonNegativeInt = 0
    """Train a LoRA adapter of this rank on all linear layers; 0 trains every weight."""
    activation_checkpointing: bool = False
    """Trade about a third more time for much less memory."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic; trained weights stay float32. `auto` is bfloat16 where it is native."""
    keep_history: bool = True
    """Keep the demonstrations and earlier iterations' examples in the mix."""
    chat_data: str | None = None
    """General conversations to mix in: a ShareGPT or messages file."""
    agent_share: float = Field(default=0.2, gt=0, le=1)
    """With `chat_data`, the share of rows that are agent examples (the paper's eta)."""


class WarmStartSettings(Section):
    demonstrations: str | None = None
    """`solver`, or a file of demonstrations, to train on before the first search."""
    tasks: str = "train:48"
    """The tasks that the solver demonstrates."""
    epochs: PositiveInt = 2
    """Passes over the demonstrations."""
    learning_rate: PositiveFloat | None = None
    """By default, `train.learning_rate`."""
