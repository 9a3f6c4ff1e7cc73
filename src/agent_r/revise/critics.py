"""Finding the first wrong step of a bad path."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_r.core.protocols import Environment
from agent_r.core.tree import Node, Tree
from agent_r.revise.pairs import Pair
from agent_r.revise.settings import ReviseSettings
from agent_r.revise.verdicts import Judge, Verdict, for_judge, without_score

_SEVERAL_LOSSES = 3


@dataclass(frozen=True)
class Blame:
    node: Node
    reasons: str = ""
    found: bool = True
    """False where the whole bad path is kept because no one step is blamed."""


class Critic:
    """The critic of one tree. With no judge it is the `value` or the `none` critic."""

    def __init__(
        self,
        tree: Tree,
        goods: Sequence[Node],
        settings: ReviseSettings,
        judge: Judge | None,
        env: Environment,
    ) -> None:
        self.name = "value" if settings.critic == "model" and not judge else settings.critic
        self.verdicts: dict[Node, Verdict] = {}
        self._tree, self._settings, self._judge = tree, settings, judge
        self._env = env
        self._won_from = {node for good in goods for node in good.path()}

    async def first_error(self, pair: Pair) -> Blame | None:
        published = self._settings.pairing == "published"
        if self.name == "none":
            return Blame(self._as_context(pair.bad), found=False)
        for node in pair.bad.path()[1:] if published else pair.after_fork(pair.bad):
            checked = self._settings.check_critic or not self._judge
            if checked and self._proved_sound(node, pair):
                continue
            if self._judge:
                verdict = await self._judge.judge(
                    *for_judge(self._env, self._tree.opening, node.turns)
                )
                self.verdicts[node] = verdict
            else:
                verdict = self._evidence_against(node, pair)
            if verdict.label == "bad":
                return Blame(self._as_context(node), verdict.reasons)
        return Blame(self._as_context(pair.bad), found=False) if published else None

    def _as_context(self, node: Node) -> Node:
        """The published method goes on after a last step, whose answer may state the score."""
        last = without_score(self._env, node.turn) if node.turn.outcome.done else node.turn
        return node if last is node.turn else replace(node, turns=(*node.turns[:-1], last))

    def _proved_sound(self, node: Node, pair: Pair) -> bool:
        if node.turn.outcome.refused:
            return False
        also_in_the_win = self._env.hides_nothing and not _surplus(node, pair.good)
        return node in self._won_from or (also_in_the_win and not node.turn.outcome.done)

    def _evidence_against(self, node: Node, pair: Pair) -> Verdict:
        turn = node.turn
        repeats = any(
            (old.action, old.outcome) == (turn.action, turn.outcome) for old in node.turns[:-1]
        )
        if turn.outcome.refused:
            return Verdict("bad", "The environment refused it.")
        if repeats and _surplus(node, pair.good):
            return Verdict("bad", "I had already done that, and doing it again gained nothing.")
        if node.parent is pair.fork and (node.visits >= _SEVERAL_LOSSES or turn.outcome.done):
            return Verdict("bad", "It does not lead to the goal.")
        return Verdict("uncertain")


def _surplus(node: Node, good: Node) -> bool:
    """Whether the path has now taken this action more often than the good path ever does."""
    taken, needed = (Counter(turn.action for turn in end.turns) for end in (node, good))
    return taken[node.turn.action] > needed[node.turn.action]
