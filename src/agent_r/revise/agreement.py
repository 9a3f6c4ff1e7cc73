"""Checking a model's verdicts against what the tree knows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

from agent_r.core.tree import Node, Tree
from agent_r.revise.verdicts import Label

_ONE_SIDED_99 = 2.326


def evidence(tree: Tree, goods: Sequence[Node]) -> dict[Node, bool]:
    """Steps known to be wrong (refused or fatal) or sound (on the best path), as "is wrong"."""
    known = dict.fromkeys(goods[0].path()[1:] if goods else (), False)
    outcomes = ((node, node.turn.outcome) for node in tree.nodes[1:])
    return known | {node: True for node, outcome in outcomes if outcome.refused or outcome.fatal}


def shuffled_evidence(tree: Tree, goods: Sequence[Node], rng: Random) -> dict[bool, list[Node]]:
    """The wrong steps under True and the sound ones under False, to sample from."""
    known = evidence(tree, goods)
    sides = {side: [node for node in known if known[node] is side] for side in (True, False)}
    return {side: rng.sample(nodes, len(nodes)) for side, nodes in sides.items()}


@dataclass(frozen=True)
class Agreement:
    wrong: int = 0
    wrong_blamed: int = 0
    sound: int = 0
    sound_blamed: int = 0

    @classmethod
    def of(cls, verdicts: Iterable[tuple[bool | None, Label]]) -> Agreement:
        """From pairs of "is wrong" (None where unknown) and the critic's label."""
        blamed = [(is_wrong, label == "bad") for is_wrong, label in verdicts]
        wrong, sound = ([b for known, b in blamed if known is side] for side in (True, False))
        return cls(len(wrong), sum(wrong), len(sound), sum(sound))

    @property
    def rate(self) -> float | None:
        """The mean accuracy on wrong and on sound steps, so that chance is 0.5 in any mix."""
        if not (self.wrong and self.sound):
            return None
        return (self.wrong_blamed / self.wrong + 1 - self.sound_blamed / self.sound) / 2

    @property
    def no_better_than_chance(self) -> bool:
        """False too where the trees hold no evidence to tell."""
        if self.rate is None:
            return False
        sides = ((self.wrong_blamed, self.wrong), (self.sound_blamed, self.sound))
        variance = sum(blamed * (count - blamed) / count**3 for blamed, count in sides)
        return bool(self.rate <= 0.5 + _ONE_SIDED_99 * variance**0.5 / 2)
