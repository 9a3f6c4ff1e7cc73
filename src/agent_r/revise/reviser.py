"""Everything that one tree has to teach."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from agent_r.core import reflection
from agent_r.core.actor import Actor
from agent_r.core.concurrency import together
from agent_r.core.examples import Example, Preference, distinct
from agent_r.core.seeds import seeded
from agent_r.core.simulator import Simulator
from agent_r.core.tree import Node, Tree
from agent_r.revise import pairs
from agent_r.revise.agreement import evidence
from agent_r.revise.critics import Blame, Critic
from agent_r.revise.pairs import Pair
from agent_r.revise.settings import ReviseSettings
from agent_r.revise.splice import Spliced, Splicer
from agent_r.revise.verdicts import Judge, Label

# Bounds the work on a tree whose pairs mostly come to nothing.
_PAIRS_AN_EXAMPLE = 8


@dataclass
class Tally:
    pairs: int = 0
    kept: Counter[str] = field(default_factory=Counter)
    """Examples that needed no repair, by kind."""
    repaired: Counter[str] = field(default_factory=Counter)
    """By why the replay failed."""
    dropped: Counter[str] = field(default_factory=Counter)
    preferences: int = 0
    error_steps: list[int] = field(default_factory=list)
    """For each pair with an error, the step at which it was found."""
    verdicts: list[tuple[bool | None, Label]] = field(default_factory=list)
    """For each node judged: whether it is known to be wrong, and what the model said."""


@dataclass
class Revised:
    tally: Tally = field(default_factory=Tally)
    examples: list[Example] = field(default_factory=list)
    preferences: list[Preference] = field(default_factory=list)

    def admit(self, spliced: Spliced, draft: Example, taken: set[str]) -> None:
        """Count a splice, and keep it as `draft`'s turns unless its key is `taken`."""
        if not spliced.turns:
            self.tally.dropped[spliced.drop_reason] += 1
            return
        reward, repaired = spliced.turns[-1].outcome.reward, bool(spliced.failure)
        example = replace(draft, turns=spliced.turns, reward=reward, repaired=repaired)
        if example.key in taken:
            self.tally.dropped["duplicate"] += 1
            return
        taken.add(example.key)
        self.examples.append(example)
        if repaired:
            self.tally.repaired[spliced.failure] += 1
        else:
            self.tally.kept[example.kind] += 1


@dataclass
class Reviser:
    tree: Tree
    simulator: Simulator
    settings: ReviseSettings
    iteration: int
    seed: int
    judge: Judge | None
    find_actor: Callable[[Simulator], Awaitable[Actor | None]]

    async def revise(self, known: Collection[str] = ()) -> Revised:
        """`known` holds the keys of examples that are not wanted again."""
        tree, settings = self.tree, self.settings
        self._rng = seeded(self.seed, self.iteration, tree.env, tree.task, "revise")
        self._revised, self._taken = Revised(), set(known)
        threshold = pairs.reward_to_reach(
            tree, settings.alpha_at(self.iteration), settings.near_best
        )
        goods = pairs.good_ends(tree, threshold)
        self._splicer = Splicer(self.simulator, settings, threshold, self.find_actor)
        self._critic = Critic(tree, goods, settings, self.judge, self.simulator.env)

        await self._add_good_examples(goods)
        await self._add_revisions(self._pairs(goods))

        revised, known_steps = self._revised, evidence(tree, goods)
        verdicts = self._critic.verdicts.items()
        revised.tally.verdicts = [(known_steps.get(node), v.label) for node, v in verdicts]
        repeatable = not self.simulator.diverged and self.simulator.opens_with(tree.opening)
        if settings.replay and not repeatable:
            revised.tally.dropped["unrepeatable"] += len(revised.examples)
            return Revised(replace(revised.tally, kept=Counter(), repaired=Counter()))
        revised.preferences = list(distinct(revised.preferences))
        revised.tally.preferences = len(revised.preferences)
        return revised

    def _pairs(self, goods: list[Node]) -> Iterator[Pair]:
        most = self.settings.max_revisions * _PAIRS_AN_EXAMPLE
        if self.settings.pairing == "published":
            return pairs.published_pairs(self.tree, goods, self.settings.beta, self._rng, most)
        beta, rarest = self.settings.beta, self.settings.rarest
        return islice(pairs.nearest_pairs(self.tree, goods, beta, self._rng, rarest), most)

    async def _add_good_examples(self, goods: list[Node]) -> None:
        if self.settings.pairing == "published":
            goods = self._rng.sample(goods, len(goods))
        for good in goods:
            if len(self._revised.examples) == self.settings.max_good:
                break
            spliced = await self._splicer.good(good.turns, self.tree.supplied)
            self._revised.admit(spliced, self._draft({"good": good.id}), self._taken)

    async def _add_revisions(self, candidates: Iterator[Pair]) -> None:
        revised = self._revised
        wanted = len(revised.examples) + self.settings.max_revisions
        spliced_before: set[tuple[Node, Node]] = set()
        while wave := list(islice(candidates, wanted - len(revised.examples))):
            blames = await together(self._critic.first_error(pair) for pair in wave)
            for pair, blame in zip(wave, blames, strict=True):
                revised.tally.pairs += 1
                if blame and blame.found:
                    revised.tally.error_steps.append(len(blame.node.turns))
                if blame is None and not pair.bad.turn.outcome.done:
                    revised.tally.dropped["no_error_found"] += 1
                elif (attempt := (blame.node if blame else pair.bad, pair.good)) in spliced_before:
                    revised.tally.dropped["duplicate"] += 1
                else:
                    spliced_before.add(attempt)
                    await self._add_revision(pair, blame or Blame(pair.bad))

    async def _add_revision(self, pair: Pair, blame: Blame) -> None:
        error, fork, depth = blame.node, pair.fork, len(pair.fork.turns)
        as_published = self.settings.pairing == "published" and not self.settings.replay
        ended = error.turn.outcome.done and not as_published
        if error.parent is fork or ended:
            self._add_preference(pair)
        if ended:
            if blame.found or error.parent in (fork, None):
                self._revised.tally.dropped["error_ended_episode"] += 1
                return
            error = error.path()[-2]

        # Under `published`, the blamed step can be one that the good path takes too.
        ending = pair.good.turns[min(depth, len(error.turns)) :]
        words = reflection.PATH_REFLECTION
        if blame.found:
            words = reflection.reflect_on(error.turn, blame.reasons)
        spliced = await self._splicer.revision(error.turns, ending, words, self._rng)
        nodes = {"good": pair.good.id, "bad": pair.bad.id, "fork": fork.id, "error": error.id}
        draft = replace(
            self._draft(nodes),
            kind="revision",
            verified=self.settings.replay and self.settings.reflection != "stock",
            critic=self._critic.name,
            reasons=blame.reasons,
        )
        self._revised.admit(spliced, draft, self._taken)

    def _add_preference(self, pair: Pair) -> None:
        for better, worse in zip(pair.after_fork(pair.good)[:1], pair.after_fork(pair.bad)):  # noqa: B905
            if better.turn.action != worse.turn.action and not better.turn.outcome.refused:
                tree, prefix = self.tree, list(pair.fork.turns)
                row = Preference(tree.env, tree.task, tree.opening, prefix, better.turn, worse.turn)
                self._revised.preferences.append(row)

    def _draft(self, nodes: dict[str, int]) -> Example:
        return Example(
            self.tree.env,
            self.tree.task,
            "good",
            self.tree.opening,
            turns=[],
            reward=0,
            verified=self.settings.replay,
            iteration=self.iteration,
            checkpoint=self.tree.checkpoint,
            nodes=nodes,
        )
