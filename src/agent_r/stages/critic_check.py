"""Deciding whether a model is fit to be the critic, before it is asked about every pair."""

from collections.abc import Sequence

from agent_r.core.concurrency import together
from agent_r.core.progress import Share
from agent_r.core.seeds import seeded
from agent_r.core.tasks import Task
from agent_r.core.tree import Node, Tree
from agent_r.revise import pairs
from agent_r.revise.agreement import Agreement, shuffled_evidence
from agent_r.revise.verdicts import Judge, Label, for_judge
from agent_r.runs.files import read_record, write_record
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.stages.workspace import Workspace

_STEPS_A_SIDE = 24


def stored_check(iteration: IterationFolder) -> Agreement | None:
    return read_record(iteration.path / "critic-check.json", Agreement)


async def check_critic(
    workspace: Workspace, iteration: IterationFolder, tasks: Sequence[Task], judge: Judge
) -> Agreement:
    """Ask about a sample of steps known to be wrong, and as many known to be sound."""
    if agreement := stored_check(iteration):
        return agreement
    settings, rng = workspace.settings.revise, seeded(judge.seed, "check")
    sample: dict[Task, tuple[Tree, dict[bool, list[Node]]]] = {}
    for task in rng.sample(tasks, len(tasks)):
        if len(sample) < _STEPS_A_SIDE and (tree := iteration.tree(task)):
            least = pairs.reward_to_reach(
                tree, settings.alpha_at(iteration.number), settings.near_best
            )
            if goods := pairs.good_ends(tree, least):
                sample[task] = tree, shuffled_evidence(tree, goods, rng)
    verdicts: dict[Task, list[tuple[bool, Label]]] = {}

    async def ask(task: Task, _: Share) -> None:
        tree, sides = sample[task]
        share = _STEPS_A_SIDE // len(sample)
        steps = [(side, node) for side, nodes in sides.items() for node in nodes[:share]]
        env = workspace.envs[task.env]
        answers = await together(
            judge.judge(*for_judge(env, tree.opening, node.turns)) for _, node in steps
        )
        verdicts[task] = [(side, v.label) for (side, _), v in zip(steps, answers, strict=True)]

    errors = await workspace.each(f"Iteration {iteration.number}: critic check", list(sample), ask)
    agreement = Agreement.of(verdict for answers in verdicts.values() for verdict in answers)
    if agreement.rate is not None and not errors:
        write_record(iteration.path / "critic-check.json", agreement)
    return agreement
