"""Revision: trees to examples."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from agent_r.core.actor import Actor
from agent_r.core.concurrency import stopped_by
from agent_r.core.errors import AgentRError, ModelUnavailable
from agent_r.core.progress import Share
from agent_r.core.protocols import Model
from agent_r.core.seeds import derive_seed
from agent_r.core.simulator import Simulator
from agent_r.core.tasks import Task
from agent_r.revise.agreement import Agreement
from agent_r.revise.reviser import Reviser, Tally
from agent_r.revise.verdicts import Judge
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.journal import Journalled, usage_in
from agent_r.runs.records import CriticReport, Revision
from agent_r.stages.critic_check import check_critic, stored_check
from agent_r.stages.workspace import Workspace


class Repairer:
    """Finds the actor when a repair first needs it, since most revision needs no model."""

    def __init__(self, workspace: Workspace, iteration: IterationFolder) -> None:
        self._workspace, self._iteration = workspace, iteration
        self._model: Model | None = None
        self._unavailable = False

    async def __call__(self, simulator: Simulator) -> Actor | None:
        workspace, iteration = self._workspace, self._iteration
        if not self._model and not self._unavailable:
            try:
                model = await workspace.model(workspace.folder.model_of(iteration))
            except ModelUnavailable as error:
                if not self._unavailable:
                    workspace.progress.note(
                        f"Repairs are skipped until a model is at hand. {error}"
                    )
                self._unavailable = True
            else:
                self._model = self._model or Journalled(model, iteration.path / "repairs.jsonl")
        if self._model is None:
            return None
        return workspace.actor(self._model, simulator, "repair", iteration.number)


async def revise(workspace: Workspace, iteration: IterationFolder) -> Revision:
    settings, number = workspace.settings, iteration.number
    if not (tasks := list(iteration.complete_trees())):
        raise AgentRError(f"{workspace.folder.path} holds no complete tree. Run `agent-r collect`.")
    todo = [task for task in tasks if _unfinished(iteration.tally(task))]
    judge = await _choose_judge(workspace, iteration, tasks) if todo else None
    repairer = Repairer(workspace, iteration)
    earlier = range(1, number) if settings.train.keep_history else ()
    history = [workspace.folder.iteration(before) for before in earlier]

    async def revise_tree(task: Task, _: Share) -> None:
        known = [example.key for before in history for example in before.examples_of(task)]
        if tree := iteration.tree(task):
            async with workspace.simulate(task) as simulator:
                reviser = Reviser(
                    tree, simulator, settings.revise, number, settings.seed, judge, repairer
                )
                iteration.store(task, await reviser.revise(known))

    errors = await workspace.each(f"Iteration {number}: revise", todo, revise_tree)
    if not (tallies := [tally for task in tasks if (tally := iteration.tally(task))]):
        raise stopped_by("Every task failed", next(iter(errors.values())))
    return _report(workspace, iteration, tallies, errors)


def _unfinished(tally: Tally | None) -> bool:
    return tally is None or "no_model_to_repair" in tally.dropped


async def _choose_judge(
    workspace: Workspace, iteration: IterationFolder, tasks: Sequence[Task]
) -> Judge | None:
    settings = workspace.settings.revise
    if settings.critic != "model" or not settings.max_revisions:
        return None
    try:
        model = await workspace.critic(workspace.folder.model_of(iteration))
    except ModelUnavailable as error:
        raise AgentRError(f"{error} To revise without one: --set revise.critic=value") from None
    seed = derive_seed(workspace.settings.seed, iteration.number, "critic")
    judge = Judge(
        Journalled(model, iteration.path / "verdicts.jsonl"), settings.critic_max_tokens, seed
    )
    if settings.check_critic:
        agreement = await check_critic(workspace, iteration, tasks, judge)
        if agreement.no_better_than_chance:
            workspace.progress.note(
                f"The critic is no better than chance: it blamed {agreement.wrong_blamed} of "
                f"{agreement.wrong} wrong steps, and {agreement.sound_blamed} of {agreement.sound} "
                "sound ones. The `value` critic takes over. Name a stronger one in critic.name."
            )
            return None
    return judge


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
