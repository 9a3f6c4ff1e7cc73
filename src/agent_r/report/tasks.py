"""An iteration's tasks: a row for each, and each one's tree and examples in full."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_r.core.examples import Example
from agent_r.core.grammar import read_move
from agent_r.core.reflection import is_reflection
from agent_r.core.tasks import Task
from agent_r.core.tree import Completed, Tree
from agent_r.core.turns import Move
from agent_r.report.reader import Reader
from agent_r.revise.reviser import Tally
from agent_r.runs.iteration_folder import IterationFolder

_KINDS = ("trees", "examples", "imported")


@dataclass
class TaskRow:
    env: str
    task: int
    has_tree: bool = False
    totals: Completed | None = None
    """None while the tree grows."""
    tally: Tally | None = None
    """None until the tree is revised."""
    given: Counter[str] = field(default_factory=Counter)
    """Demonstrations and imported examples, by kind."""

    @property
    def revisions(self) -> int:
        made = self.tally.kept["revision"] + self.tally.repaired.total() if self.tally else 0
        return made + self.given["revision"]

    @property
    def examples(self) -> int:
        made = self.tally.kept.total() + self.tally.repaired.total() if self.tally else 0
        return made + self.given.total()

    def listed(self) -> dict[str, Any]:
        return {
            "env": self.env,
            "task": self.task,
            "tree": self.has_tree,
            "nodes": self.totals and self.totals.nodes,
            "won": self.totals and self.totals.solved,
            "examples": self.examples,
            "revisions": self.revisions,
            "repaired": self.tally.repaired.total() if self.tally else 0,
        }


def task_rows(reader: Reader, iteration: IterationFolder) -> list[TaskRow]:
    """From each tree's last line and each example file's first, so that it is quick."""
    rows: dict[Task, TaskRow] = {}

    def add(kind: str, task: Task, path: Path) -> None:
        row = rows.get(task) or TaskRow(*task)
        if kind == "trees":
            if not (found := reader.read(path, lambda _: [iteration.totals(task)], keep=True)):
                return
            row.has_tree, row.totals = True, found[0]
        elif kind == "examples" and iteration.number:
            row.tally = reader.read(path, lambda _: iteration.tally(task), keep=True)
        else:
            kinds = (example.kind for example in iteration.examples_of(task, kind))
            row.given.update(reader.read(path, lambda _: Counter(kinds), keep=True))
        rows[task] = row

    for kind in _KINDS:
        for task, path in reader.task_files(iteration, kind).items():
            add(kind, task, path)
    return [rows[task] for task in sorted(rows)]


def task_in_full(reader: Reader, iteration: IterationFolder, task: Task) -> dict[str, Any] | None:
    trees, made, imported = (iteration.path / k / task.env / f"{task.id}.jsonl" for k in _KINDS)
    tree = reader.read(trees, lambda _: iteration.tree(task))
    examples = [
        *(reader.read(made, lambda _: list(iteration.examples_of(task))) or ()),
        *(reader.read(imported, lambda _: list(iteration.examples_of(task, "imported"))) or ()),
    ]
    if not tree and not examples:
        return None
    examples.sort(key=lambda example: example.kind != "revision")
    return {
        "tree": tree and {"opening": tree.opening, "nodes": _nodes(tree)},
        "examples": [_example(example, tree) for example in examples],
    }


def _nodes(tree: Tree) -> list[dict[str, Any]]:
    """A value counts every finished path, since search may see a win and never roll it out."""
    paths = [int(node.is_end) for node in tree.nodes]
    rewards = [node.reward * node.is_end for node in tree.nodes]
    for node in reversed(tree.nodes):
        if node.parent:
            paths[node.parent.id] += paths[node.id]
            rewards[node.parent.id] += rewards[node.id]
    return [
        {
            "parent": node.parent and node.parent.id,
            "turn": node.turn if node.turns else None,
            "paths": count,
            "value": reward / count if count else None,
            "won": bool(node.turns) and node.turn.outcome.won,
            "ending": node.ending,
        }
        for node, count, reward in zip(tree.nodes, paths, rewards, strict=True)
    ]


def _example(example: Example, tree: Tree | None) -> dict[str, Any]:
    """Turns up to `shared` lie before the fork, and from there to `cut` on the bad branch."""
    known = range(len(tree.nodes) if tree else 0)
    nodes = {role: id_ for role, id_ in example.nodes.items() if id_ in known}
    shared = cut = 0
    if tree and {"fork", "error"} <= nodes.keys():
        cut = len(tree.nodes[nodes["error"]].turns)
        # As published, the blamed step can lie before the fork.
        shared = max(0, min(len(tree.nodes[nodes["fork"]].turns), cut - 1))
    elif example.kind == "revision":
        cut = next((at for at, turn in enumerate(example.turns) if turn.loss), 0)
    moves = (Move(read_move(turn.reply).thought, turn.action) for turn in example.turns[cut:])
    reflections = (move.thought.partition("\n")[0] for move in moves if is_reflection(move))
    return {
        "id": example.key,
        "kind": example.kind,
        "opening": example.opening,
        "turns": example.turns,
        "reward": example.reward,
        "verified": example.verified,
        "repaired": example.repaired,
        "critic": example.critic,
        "reasons": example.reasons,
        "reflection": next(reflections, "") if example.kind == "revision" else "",
        "nodes": nodes,
        "shared": shared,
        "cut": cut,
    }
