"""What the stages report. These are the results of the Python calls and of `--json`."""

from dataclasses import dataclass, field
from typing import Any

from agent_r.core.protocols import Usage
from agent_r.evaluate.scores import Comparison, Score
from agent_r.train.report import TrainingReport

BASE = "base"
"""The name, among checkpoints, of the model that a run begins with."""


@dataclass(frozen=True)
class Collection:
    """Totals over an iteration's complete trees, whichever command grew them."""

    iteration: int
    trees: int
    solved: int
    nodes: int
    model_requests: int
    prompt_tokens: int
    completion_tokens: int
    env_steps: int
    diverged: int
    errors: dict[str, str]
    advice: str | None


@dataclass(frozen=True)
class CriticReport:
    name: str
    judged: int
    """Nodes that the model judged in pairs."""
    unreadable: int
    agreement: float | None
    """With the tree's evidence; 0.5 is chance."""
    steps_to_first_error: float | None
    usage: Usage


@dataclass(frozen=True)
class Revision:
    iteration: int
    examples: int
    pairs: int
    kept: dict[str, int]
    """Examples that needed no repair, by kind."""
    repaired: dict[str, int]
    """By why their replay failed."""
    dropped: dict[str, int]
    preferences: int
    critic: CriticReport
    repair_usage: Usage
    errors: dict[str, str]
    advice: str | None


@dataclass(frozen=True)
class Lineage:
    """Where a checkpoint came from. Stored in it as `lineage.json`."""

    name: str
    parent: str
    parent_identity: str
    iteration: int
    """0 for the warm start."""
    data: dict[str, int]
    """Rows by kind."""
    data_hash: str
    example_ids: list[str]
    settings: dict[str, Any]
    training: TrainingReport


@dataclass(frozen=True)
class Trained:
    checkpoint: str
    """The path of its folder."""
    lineage: Lineage


@dataclass(frozen=True)
class Iteration:
    number: int
    searched_with: str
    collection: Collection
    revision: Revision
    checkpoint: str | None = None
    """None if there was nothing new to train on."""
    validation: Comparison | None = None
    promoted: bool = False
    reason: str = ""
    seconds: float = 0

    @property
    def incumbent(self) -> str:
        return self.checkpoint if self.promoted and self.checkpoint else self.searched_with


@dataclass(frozen=True)
class Summary:
    start: Score
    """After the warm start, if there is one, so that its gain is not credited to the loop."""
    final: Score
    gain: Comparison | None
    """None unless a checkpoint was promoted."""
    iterations: list[Iteration]
    warm_start: str | None
    checkpoint: str
    """The model to use: a path, or the name given if nothing was trained or promoted."""
    advice: str | None = None
    report: str | None = None
    """The path of the page that shows the run."""


@dataclass(frozen=True)
class Reported:
    path: str
    bytes: int
    left_out: dict[str, int]
    """How many `trees`, `examples` and `episodes` the size limit had no room for."""
    unread: dict[str, str]
    """Files of the folder that could not be shown, and why."""


@dataclass(frozen=True)
class Exported:
    rows: int
    path: str
    trainer_settings: str


@dataclass
class Imported:
    trees: int = 0
    examples: int = 0
    episodes: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """Files and rows left out, and why."""
