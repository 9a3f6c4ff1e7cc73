from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingReport:
    rows: int
    too_long: int
    """Rows left out because they do not fit the context. None is ever cut."""
    target_tokens: int
    losses: list[float]
    """One for each update."""
