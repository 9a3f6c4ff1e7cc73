"""How well models judge steps whose truth the search trees know."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from agent_r.core.concurrency import together
from agent_r.core.seeds import seeded
from agent_r.core.tree import Node, Tree
from agent_r.models.local import LocalModel
from agent_r.models.settings import ModelSettings
from agent_r.revise.agreement import shuffled_evidence
from agent_r.revise.pairs import good_ends
from agent_r.revise.verdicts import Judge
from agent_r.runs.iteration_folder import IterationFolder

_A_SIDE_OF_A_TREE = 2


@dataclass(frozen=True)
class Step:
    tree: Tree
    node: Node
    wrong: bool


def known_steps(iteration: IterationFolder) -> Iterator[Step]:
    """From each solved tree, as many refused steps as steps of its shortest win."""
    rng, tasks = seeded("critics"), iteration.tasks("trees")
    for tree in map(iteration.tree, rng.sample(tasks, len(tasks))):
        sides = shuffled_evidence(tree, good_ends(tree, 1), rng)
        count = min(_A_SIDE_OF_A_TREE, *map(len, sides.values()))
        for wrong, nodes in sides.items():
            yield from (Step(tree, node, wrong) for node in nodes[:count])


def verdicts(name: str, steps: list[Step], max_tokens: int) -> list[dict]:
    async def ask() -> list:
        judge = Judge(model := LocalModel.load(ModelSettings(name=name)), max_tokens, seed=0)
        answers = await together(judge.judge(step.tree.opening, step.node.turns) for step in steps)
        await model.close()
        return answers

    return [
        {"task": step.tree.task, "node": step.node.id, "wrong": step.wrong, "label": answer.label}
        for step, answer in zip(steps, asyncio.run(ask()), strict=True)
    ]
