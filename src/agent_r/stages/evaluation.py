"""Evaluation: a checkpoint's episodes on a set of tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent_r.core.concurrency import stopped_by
from agent_r.core.errors import AgentRError
from agent_r.core.progress import Share
from agent_r.core.seeds import digest
from agent_r.core.tasks import Task
from agent_r.core.turns import Move
from agent_r.evaluate import scores
from agent_r.evaluate.episodes import PlayedEpisode, cut_failure, play_episode
from agent_r.runs.files import append_lines, read_lines
from agent_r.runs.folder import RunFolder
from agent_r.stages.bench import Bench
from agent_r.stages.workspace import Workspace


@dataclass(frozen=True)
class Evaluation:
    episodes: list[PlayedEpisode]
    errors: dict[str, str]

    def score(self) -> scores.Score:
        if not self.episodes:
            raise stopped_by("Every task failed", next(iter(self.errors.values())))
        return scores.score(self.episodes, len(self.errors))

    def compared_with(self, before: Evaluation) -> scores.Comparison:
        return scores.compare(before.episodes, self.episodes, len(self.episodes) + len(self.errors))


async def evaluate(
    workspace: Workspace,
    checkpoint: str,
    tasks: Sequence[Task],
    stage: str,
    prefixes: Mapping[Task, Sequence[Move]] | None = None,
) -> Evaluation:
    """Episodes already stored for this checkpoint, and these prefixes, are not played again."""
    variant = f"continued-{digest(sorted(prefixes.items()))[:8]}" if prefixes else "plain"
    path = workspace.folder.episodes(checkpoint, variant)
    played, journal = stored_episodes(path), path.with_name(f"{variant}.requests.jsonl")
    if todo := [task for task in tasks if task not in played]:
        await workspace.load(checkpoint)

    async def play(task: Task, share: Share) -> None:
        job = partial(_play, checkpoint, journal, task, (prefixes or {}).get(task, ()))
        played[task] = await workspace.perform(job, share.reach)
        append_lines(path, [played[task]])

    if not (errors := await workspace.each(stage, todo, play)) and todo:
        journal.unlink(missing_ok=True)
    return Evaluation([played[task] for task in tasks if task in played], errors)


async def _play(
    checkpoint: str,
    journal: Path,
    task: Task,
    prefix: Sequence[Move],
    bench: Bench,
    on_step: Callable[[float], None],
) -> PlayedEpisode:
    model = bench.journalled(await bench.model(checkpoint), journal)
    async with bench.simulate(task) as simulator:
        actor = bench.actor(model, simulator, "eval")
        return await play_episode(actor, bench.settings.eval, prefix, on_step)


def stored_episodes(path: Path) -> dict[Task, PlayedEpisode]:
    return {Task(episode.env, episode.task): episode for episode in read_lines(path, PlayedEpisode)}


def failures_of(workspace: Workspace, source: RunFolder) -> dict[Task, list[Move]]:
    """The beginnings of the episodes that `source`'s incumbent lost.

    Cuts are seeded by `source`, so every model that is tested on it continues the same ones.
    """
    seed = source.require().settings["seed"]
    episodes = stored_episodes(source.episodes(source.model_of(source.open_iteration())))
    cuts = {
        task: cut_failure(e, seed) for task, e in episodes.items() if task.env in workspace.envs
    }
    if not any(cuts.values()):
        raise AgentRError(
            f"{source.path} holds no failed episode of two steps or more. Run `agent-r eval` there."
        )
    return {
        task: [workspace.envs[task.env].read(turn.reply) for turn in turns]
        for task, turns in cuts.items()
        if turns
    }
