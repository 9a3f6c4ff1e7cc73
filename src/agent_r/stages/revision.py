"""Revision: trees to examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import cast

from agent_r.core.actor import Actor
from agent_r.core.concurrency import stopped_by
from agent_r.core.errors import AgentRError, ModelUnavailable
from agent_r.core.progress import Share
from agent_r.core.seeds import derive_seed
from agent_r.core.simulator import Simulator
from agent_r.core.tasks import Task
from agent_r.core.tree import Event
from agent_r.core.turns import Opening, Turn
from agent_r.revise.agreement import Agreement
from agent_r.revise.reviser import Revised, Reviser, Tally
from agent_r.revise.verdicts import Judge, Verdict
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.journal import usage_in
from agent_r.runs.records import CriticReport, Revision
from agent_r.stages.bench import Bench
from agent_r.stages.critic_check import check_critic, stored_check
from agent_r.stages.workspace import Workspace


@dataclass(frozen=True)
class _Work:
    """What a bench needs to know to revise an iteration's trees."""

    iteration: IterationFolder
    checkpoint: str

    async def revise(
        self,
        task: Task,
        events: list[Event],
        known: list[str],
        judged: bool,
        bench: Bench,
        _: object,
    ) -> Revised:
        settings, tree = bench.settings, self.iteration.tree_from(task, events)
        assert tree  # only complete trees are revised
        judge, repairer = await self.judge(bench) if judged else None, partial(self.actor, bench)
        async with bench.simulate(task) as simulator:
            number = self.iteration.number
            reviser = Reviser(
                tree, simulator, settings.revise, number, settings.seed, judge, repairer
            )
            return await reviser.revise(known)

    async def judge(self, bench: Bench) -> Judge:
        critic = await bench.critic(self.checkpoint)
        model = bench.journalled(critic, self.iteration.path / "verdicts.jsonl")
        return Judge(model, bench.settings.revise.critic_max_tokens, self.judge_seed(bench))

    def judge_seed(self, bench: Bench) -> int:
        return derive_seed(bench.settings.seed, self.iteration.number, "critic")

    async def verdict(
        self, opening: Opening, turns: Sequence[Turn], bench: Bench, _: object
    ) -> Verdict:
        return await (await self.judge(bench)).judge(opening, turns)

    async def actor(self, bench: Bench, simulator: Simulator) -> Actor | None:
        """Found when a repair first needs it, since most revision needs no model."""
        if not (model := await bench.model_if_any(self.checkpoint, "Repairs are skipped")):
            return None
        model = bench.journalled(model, self.iteration.path / "repairs.jsonl")
        return bench.actor(model, simulator, "repair", self.iteration.number)


class _JudgeAnywhere:
    """Stands for the judge where the model may be on other machines."""

    def __init__(self, workspace: Workspace, work: _Work) -> None:
        self._workspace, self._work, self.seed = workspace, work, work.judge_seed(workspace)

    async def judge(self, opening: Opening, turns: Sequence[Turn]) -> Verdict:
        return await self._workspace.perform(partial(self._work.verdict, opening, turns))


async def revise(workspace: Workspace, iteration: IterationFolder) -> Revision:
    settings, number = workspace.settings, iteration.number
    if not (tasks := list(iteration.complete_trees())):
        raise AgentRError(f"{workspace.folder.path} holds no complete tree. Run `agent-r collect`.")
    todo = [task for task in tasks if _unfinished(iteration.tally(task))]
    work = _Work(iteration, workspace.folder.model_of(iteration))
    judged = bool(todo) and await _model_judges(workspace, work, tasks)
    earlier = range(1, number) if settings.train.keep_history else ()
    history = [workspace.folder.iteration(before) for before in earlier]

    async def revise_tree(task: Task, _: Share) -> None:
        known = [example.key for before in history for example in before.examples_of(task)]
        job = partial(work.revise, task, iteration.events(task), known, judged)
        iteration.store(task, await workspace.perform(job))

    errors = await workspace.each(f"Iteration {number}: revise", todo, revise_tree)
    if not (tallies := [tally for task in tasks if (tally := iteration.tally(task))]):
        raise stopped_by("Every task failed", next(iter(errors.values())))
    return _report(workspace, iteration, tallies, errors)


def _unfinished(tally: Tally | None) -> bool:
    return tally is None or "no_model_to_repair" in tally.dropped


async def _model_judges(workspace: Workspace, work: _Work, tasks: Sequence[Task]) -> bool:
    settings = workspace.settings.revise
    if settings.critic != "model" or not settings.max_revisions:
        return False
    try:
        await workspace.load(work.checkpoint, critic=True)
    except ModelUnavailable as error:
        raise AgentRError(f"{error} To revise without one: --set revise.critic=value") from None
    if settings.check_critic:
        judge = cast(Judge, _JudgeAnywhere(workspace, work))
        agreement = await check_critic(workspace, work.iteration, tasks, judge)
        if agreement.no_better_than_chance:
            workspace.progress.note(
                f"The critic is no better than chance: it blamed {agreement.wrong_blamed} of "
                f"{agreement.wrong} wrong steps, and {agreement.sound_blamed} of {agreement.sound} "
                "sound ones. The `value` critic takes over. Name a stronger one in critic.name."
            )
            return False
    return True


def _report(
    workspace: Workspace, iteration: IterationFolder, tallies: list[Tally], errors: dict[str, str]
) -> Revision:
    kept, repaired, dropped = (
        dict(sorted(sum((getattr(tally, name) for tally in tallies), Counter[str]()).items()))
        for name in ("kept", "repaired", "dropped")
    )
    verdicts = [verdict for tally in tallies for verdict in tally.verdicts]
    steps = [step for tally in tallies for step in tally.error_steps]
    check = stored_check(iteration)
    critic = CriticReport(
        name="value" if check and check.no_better_than_chance else workspace.settings.revise.critic,
        judged=len(verdicts),
        unreadable=sum(label == "unreadable" for _, label in verdicts),
        agreement=(check or Agreement.of(verdicts)).rate,
        steps_to_first_error=fmean(steps) if steps else None,
        usage=usage_in(iteration.path / "verdicts.jsonl"),
    )
    examples = sum(kept.values()) + sum(repaired.values())
    return Revision(
        iteration=iteration.number,
        examples=examples,
        pairs=sum(tally.pairs for tally in tallies),
        kept=kept,
        repaired=repaired,
        dropped=dropped,
        preferences=sum(tally.preferences for tally in tallies),
        critic=critic,
        repair_usage=usage_in(iteration.path / "repairs.jsonl"),
        errors=errors,
        advice=None if examples else _advice(dropped),
    )


def _advice(dropped: dict[str, int]) -> str:
    if not dropped:
        return (
            "No path reached revise.alpha, so there is no example. Lower it if the environment "
            "gives partial rewards, or search more or easier tasks."
        )
    causes = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
    return (
        f"No new example survived ({causes}). Search more tasks (--tasks) or more widely "
        "(search.width, search.wins), and check that the environment repeats itself."
    )
