"""A dry run: every stage on a few tasks, scaled up to the whole run."""

import math
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from pathlib import Path

from agent_r.core.protocols import Usage
from agent_r.core.seeds import seeded
from agent_r.runs.records import BASE
from agent_r.stages.collection import collect, tasks_to_search
from agent_r.stages.evaluation import evaluate
from agent_r.stages.promotion import validation_tasks
from agent_r.stages.revision import revise
from agent_r.stages.training import general_chats, train, trainable
from agent_r.stages.warm_start import warm_start
from agent_r.stages.workspace import Workspace

_TASKS = 8


@dataclass(frozen=True)
class Estimate:
    """For the whole run, if the model stays as it is and every checkpoint is promoted."""

    tasks_tried: int
    solved: int
    examples: int
    requests: int
    prompt_tokens: int
    completion_tokens: int
    hours: tuple[float, float]
    """If `concurrency` tasks at once take no longer than those tried, and if they gain nothing."""
    disk_gb: float
    advice: str | None


async def estimate(workspace: Workspace) -> Estimate:
    """`workspace` has the run's settings, and an empty folder that is thrown away."""
    settings, folder, rounds = workspace.settings, workspace.folder, workspace.settings.iterations
    tasks, held_out = list(tasks_to_search(workspace)), validation_tasks(workspace)
    tests = workspace.select(settings.eval.tasks)
    general_chats(workspace)
    trainable(workspace, BASE)
    tried = seeded(settings.seed, "trial").sample(tasks, min(_TASKS, len(tasks)))

    start, warming = await _timed(warm_start(workspace))
    await workspace.load(start)
    place = folder.iteration(1)
    found, searching = await _timed(collect(workspace, place, tried))
    revised, revising = await _timed(revise(workspace, place))
    played, playing = await _timed(evaluate(workspace, start, tried, "Trial episodes"))
    trees = len(tasks) * rounds / len(tried)
    episodes = (2 * len(tests) + (rounds + 1) * len(held_out)) / len(tried)

    training = 0.0
    if revised.examples:
        trained, seconds = await _timed(train(workspace, place))
        kept = settings.train.keep_history
        shown = trained.lineage.data.get("demonstration", 0)
        rows = revised.examples * trees * ((rounds + 1) / 2 if kept else 1) + shown * rounds
        training = seconds * rows / (revised.examples + shown)

    def waves(count: int) -> int:
        return math.ceil(count / settings.concurrency)

    least = (searching + revising) * waves(len(tasks)) * rounds
    least += playing * (2 * waves(len(tests)) + (rounds + 1) * waves(len(held_out)))
    most = (searching + revising) * trees + playing * episodes
    fixed = warming + training
    searched = Usage(found.model_requests, found.prompt_tokens, found.completion_tokens)
    a_round = Usage.total([searched, revised.critic.usage, revised.repair_usage])
    evaluated = played.score().usage

    def scaled(field: str) -> int:
        return round(getattr(a_round, field) * trees + getattr(evaluated, field) * episodes)  # type: ignore[no-any-return]

    weights = max(map(_size, folder.path.glob("checkpoints/*")), default=0)
    disk = _size(place.path) * trees + _size(folder.path / "episodes") * episodes
    return Estimate(
        tasks_tried=len(tried),
        solved=found.solved,
        examples=round(revised.examples * trees),
        requests=scaled("requests"),
        prompt_tokens=scaled("prompt_tokens"),
        completion_tokens=scaled("completion_tokens"),
        hours=((fixed + min(least, most)) / 3600, (fixed + max(least, most)) / 3600),
        disk_gb=(disk + weights * (rounds + (start != BASE))) / 1e9,
        advice=None if revised.examples else f"Training is not counted. {revised.advice}",
    )


async def _timed[T](work: Awaitable[T]) -> tuple[T, float]:
    began = time.monotonic()
    return await work, time.monotonic() - began


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
