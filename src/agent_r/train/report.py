from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingReport:
    rows: int
    too_long: int
    """Rows left out because they do not fit the context. None is ever cut."""
    target_tokens: int
    losses: list[float]
    """One for each update. An outside trainer reports none, and no `target_tokens`."""


@dataclass(frozen=True)
class Update:
    number: int
    """From 1, through all epochs."""
    total: int
    loss: float
    learning_rate: float
    gradient_norm: float
