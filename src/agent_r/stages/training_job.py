"""One fine-tuning with its save points, the same in this process and in launched ones."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agent_r.core.errors import AgentRError
from agent_r.core.examples import Conversation
from agent_r.core.progress import Progress
from agent_r.models.settings import ModelSettings
from agent_r.runs.files import appearing, read_record, write_record
from agent_r.train.report import TrainingReport, Update
from agent_r.train.settings import TrainSettings

if TYPE_CHECKING:
    from agent_r.train.team import Team
    from agent_r.train.trainer import Trainer


@dataclass(frozen=True)
class Job:
    model: ModelSettings
    settings: TrainSettings
    seed: int
    conversations: list[Conversation]
    reply_tokens: int
    unfinished: Path
    """The folder for what outlasts an interruption."""
    output: Path

    def save_point(self) -> Path | None:
        """The latest. Each is named after the number of updates made."""
        points = [path for path in self.unfinished.glob("*") if path.name.isdecimal()]
        return max(points, key=lambda path: int(path.name), default=None)


@dataclass(frozen=True)
class _Position:
    losses: list[float]


def carry_out(job: Job, log: Callable[[Update], None], team: Team | None = None) -> TrainingReport:
    from safetensors import SafetensorError

    from agent_r.train.trainer import Trainer

    trainer = Trainer(job.model, job.settings, job.seed, team)
    if point := job.save_point():
        try:
            position = read_record(point / "position.json", _Position) or _Position([])
            if len(position.losses) != int(point.name):
                raise ValueError
            trainer.restore_state(point, position.losses)
        except AgentRError, SafetensorError, OSError, KeyError, ValueError:
            raise AgentRError(f"{point} is damaged. Remove it to train from the start.") from None
    pause, saved = 60 * job.settings.save_minutes, time.monotonic()

    def after_update(update: Update) -> None:
        nonlocal saved
        log(update)
        due = 0 < pause <= time.monotonic() - saved and update.number < update.total
        if trainer.team.most(int(due)):  # clocks differ, and all must save together
            _save_point(job, trainer)
            saved = time.monotonic()

    try:
        report = trainer.fit(job.conversations, job.reply_tokens, Progress(), after_update)
        trainer.save(job.output)
    except SafetensorError as error:  # which is how it reports a full disk
        raise AgentRError(
            f"Cannot write weights: {error}. Make room, and run this again."
        ) from None
    return report


def _save_point(job: Job, trainer: Trainer) -> None:
    if not trainer.team.leads:
        trainer.save_state(None)
        return
    point = job.unfinished / str(len(trainer.losses))
    with appearing(point) as partial:
        write_record(partial / "position.json", _Position(trainer.losses))
        trainer.save_state(partial)
    for other in set(job.unfinished.iterdir()) - {point}:
        shutil.rmtree(other, ignore_errors=True)
