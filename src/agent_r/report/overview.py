"""The figures of a run's front page, from its stored work, however far that has got."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from agent_r.core.protocols import Usage
from agent_r.evaluate import scores
from agent_r.report.episodes import Episodes, PlayedSet, in_env
from agent_r.report.reader import Reader
from agent_r.report.tasks import TaskRow, task_rows
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.journal import usage_in
from agent_r.runs.records import BASE, Lineage
from agent_r.runs.task_sets import read_task_sets
from agent_r.runs.timings import read_timings

_LOSS_POINTS = 300


def overview(reader: Reader, episodes: Episodes) -> dict[str, Any]:
    settings, lineages, sets = reader.settings(), reader.lineages(), episodes.sets()
    start, incumbent = reader.start_and_incumbent()
    rows = {iteration: task_rows(reader, iteration) for iteration in reader.iterations()}
    labels = _labels([*dict.fromkeys([BASE, *lineages, *episodes.checkpoints])], lineages)
    model = str(settings.get("model.name") or "")
    timings = reader.read(reader.folder.timings, read_timings) or {}
    return {
        "name": reader.name,
        # The page is made to be passed on, so it names no path or address.
        "model": Path(model).name if Path(model).is_absolute() else model,
        "preset": str(settings.get("preset", "")),
        "seed": str(settings.get("seed", "")),
        "envs": sorted(
            {row.env for each in rows.values() for row in each}.union(*(s.envs for s in sets))
        ),
        "start": start,
        "incumbent": incumbent,
        "labels": list(labels.items()),
        "sets": [_scores(each, start, incumbent) for each in sets],
        "iterations": [_funnel(reader, iteration, each) for iteration, each in rows.items()],
        "training": [_training(name, lineage) for name, lineage in lineages.items()],
        "tokens": list(_tokens(reader, rows, sets)),
        "seconds": list(timings.items()),
    }


def _labels(checkpoints: Sequence[str], lineages: dict[str, Lineage]) -> dict[str, str]:
    """Short names, where they tell checkpoints apart."""
    short = {
        name: f"iteration {lineage.iteration}" if lineage.iteration else "warm start"
        for name, lineage in lineages.items()
    }
    uses = Counter(short.values())
    return {name: short[name] if uses[short.get(name, "")] == 1 else name for name in checkpoints}


def _scores(played: PlayedSet, start: str, incumbent: str) -> dict[str, Any]:
    before, after = played.played.get(start), played.played.get(incumbent)
    sizes = Counter(task.env for task in played.tasks)
    changed = before and after and start != incumbent
    return {
        "name": played.name,
        "purpose": played.purpose,
        "gain": scores.compare(before or [], after or [], len(played.tasks)) if changed else None,
        "scores": [
            {
                "checkpoint": checkpoint,
                "env": env,
                "tasks": (tasks := sizes.total() if env is None else sizes[env]),
                "figures": scores.score(found, tasks - len(found)),
            }
            for checkpoint, episodes in played.played.items()
            for env in [None, *played.envs][len(sizes) == 1 :]
            if (found := in_env(episodes, env))
        ],
    }


def _funnel(reader: Reader, iteration: IterationFolder, rows: list[TaskRow]) -> dict[str, Any]:
    tasks = {(row.env, row.task) for row in rows if row.has_tree}
    planted, decision = len(tasks), reader.decision(iteration)
    if not decision and iteration.number:
        recorded = reader.read(reader.folder.task_sets, read_task_sets) or []
        tasks.update(next((each.tasks() for each in recorded if each.purpose == "search"), ()))
    complete = [row.totals for row in rows if row.totals]
    tallies = [row.tally for row in rows if row.tally]
    return {
        "number": iteration.number,
        "tasks": len(complete) + len(decision.collection.errors) if decision else len(tasks),
        "trees": len(complete),
        "growing": planted - len(complete),
        "won": sum(tree.solved for tree in complete),
        "nodes": sum(tree.nodes for tree in complete),
        "revised": len(tallies),
        "pairs": sum(tally.pairs for tally in tallies),
        "preferences": sum(tally.preferences for tally in tallies),
        "examples": sum(row.examples for row in rows),
        "given": sum(row.given.total() for row in rows),
        **{
            name: sum((getattr(tally, name) for tally in tallies), Counter[str]()).most_common()
            for name in ("kept", "repaired", "dropped")
        },
        "decision": decision
        and {
            "searched_with": decision.searched_with,
            "checkpoint": decision.checkpoint,
            "validation": decision.validation,
            "promoted": decision.promoted,
            "reason": decision.reason,
            "critic": decision.revision.critic,
        },
    }


def _training(name: str, lineage: Lineage) -> dict[str, Any]:
    losses = lineage.training.losses
    span = len(losses) // _LOSS_POINTS + 1
    return {
        "checkpoint": name,
        "data": list(lineage.data.items()),
        "too_long": lineage.training.too_long,
        "target_tokens": lineage.training.target_tokens,
        "losses": [
            (min(at + span, len(losses)), fmean(losses[at : at + span]))
            for at in range(0, len(losses), span)
        ],
    }


def _tokens(
    reader: Reader, rows: dict[IterationFolder, list[TaskRow]], sets: list[PlayedSet]
) -> Iterator[tuple[str, Usage]]:
    for iteration, tasks in rows.items():
        if decision := reader.decision(iteration):
            critic, repair = decision.revision.critic.usage, decision.revision.repair_usage
        else:
            critic, repair = (
                reader.read(iteration.path / journal, usage_in, keep=True) or Usage()
                for journal in ("verdicts.jsonl", "repairs.jsonl")
            )
        search = Usage.total(row.totals.usage for row in tasks if row.totals)
        for stage, usage in (("search", search), ("critic", critic), ("repair", repair)):
            if usage.requests:
                yield f"Iteration {iteration.number}: {stage}", usage
    counted: set[int] = set()  # sets may overlap
    for each in sets:
        new = [e for episodes in each.played.values() for e in episodes if id(e) not in counted]
        counted.update(map(id, new))
        if (usage := Usage.total(episode.usage for episode in new)).requests:
            yield f"Evaluation: {each.name}", usage
