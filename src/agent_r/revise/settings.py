from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from agent_r.core.section import Section


class ReviseSettings(Section):
    critic: Literal["model", "value", "none"] = "model"
    """Who finds the first wrong step: a model, the tree's own evidence, or no one."""
    check_critic: bool = True
    """Never blame a step that the tree proves sound, and replace a `model` critic that is no
    better than chance by `value`."""
    critic_max_tokens: PositiveInt = 256
    """The longest verdict, in tokens."""
    alpha: list[Annotated[float, Field(gt=0, le=1)]] = Field(default=[0.5], min_length=1)
    """The reward that a good path needs, by iteration. The last value goes on holding."""
    near_best: float = Field(default=0.1, ge=0, le=1)
    """A good path is also within this much of the task's best reward."""
    beta: float = Field(default=0.2, ge=0, lt=1)
    """A bad path is worse than a good one by more than this."""
    pairing: Literal["fork", "published"] = "fork"
    """`fork` pairs a bad path with the good ones nearest to it and judges from where they part.
    `published` samples any two, judges from the first step, and keeps a path with no error."""
    rarest: NonNegativeInt = 0
    """With `fork`, leave out bad paths that are rarer than this; 0 keeps all. In a guided tree a
    node's most usual reply counts 1, the next 2, and the steps after the fork add up."""
    replay: bool = True
    """Play every example in the environment, and keep it only if it holds."""
    repair_requests: NonNegativeInt = 32
    """Model requests that the actor may spend on a splice that fails its replay."""
    clean: bool = True
    """Never train on a refused or needless step."""
    reflection: Literal["opening", "stock"] = "opening"
    """`opening` begins the corrective turn. `stock` is the paper's own turn, with `wait`."""
    max_revisions: NonNegativeInt = 12
    """Revision examples for each task and iteration. 0 is good-only training."""
    max_good: NonNegativeInt = 2
    """Good examples for each task and iteration."""
    exclude: list[str] = []
    """The `id`s of examples to leave out of exports and training."""

    @field_validator("alpha", mode="before")
    @classmethod
    def _one_value(cls, alpha: Any) -> Any:
        return alpha if isinstance(alpha, list) else [alpha]

    def alpha_at(self, iteration: int) -> float:
        return self.alpha[min(iteration, len(self.alpha)) - 1]
