"""Select, expand, back up. The next move depends on the tree alone, so a stored tree resumes."""

import math
from collections.abc import AsyncIterator

from agent_r.core.actor import Actor
from agent_r.core.protocols import Usage
from agent_r.core.seeds import digest
from agent_r.core.tree import Event, Expanded, Node, RolledOut, Tree
from agent_r.core.turns import Ending, Move, ending_of
from agent_r.search.settings import SearchSettings


async def grow(tree: Tree, actor: Actor, settings: SearchSettings) -> AsyncIterator[Event]:
    """Search until the tree is complete, yielding each event after it is applied."""
    while not tree.complete:
        event = await _next_event(tree, actor, settings)
        tree.apply(event)
        yield event


async def _next_event(tree: Tree, actor: Actor, settings: SearchSettings) -> Event:
    if tree.root.visits >= settings.rollouts or _finished(tree.root):
        return tree.totals()
    node = tree.root
    while node.children:
        node = _select(node, settings, digest(actor.seed, tree.env, tree.task, tree.root.visits))
    if ending := _ending(node, tree.supplied, settings):
        return RolledOut(node.id, ending)
    if 0 < settings.expansions <= tree.expansions or 0 < settings.wins <= tree.wins:
        return tree.totals()
    return await _expand(node, actor, settings)


def _finished(node: Node) -> bool:
    return node.visits > 0 and all(map(_finished, node.children))


def _ending(node: Node, supplied: int, settings: SearchSettings) -> Ending | None:
    if ending := ending_of(node.turns, settings.depth):
        return ending
    if node.expanded:
        return Ending.CONTEXT_LIMIT
    recent = node.turns[supplied:][-settings.patience - 1 :]
    stuck = len(recent) > settings.patience and all(turn.outcome.refused for turn in recent)
    return Ending.LOST if settings.guided and stuck else None


def _select(parent: Node, settings: SearchSettings, seed: str) -> Node:
    def promise(child: Node) -> tuple[bool, ...]:
        outcome = child.turn.outcome
        repeated = any(turn.action == child.turn.action for turn in parent.turns)
        return (outcome.won, not outcome.refused, not repeated)

    def uct(child: Node) -> float:
        if not child.visits:
            return math.inf
        bonus = math.sqrt(math.log(parent.visits) / child.visits)
        return child.total_reward / child.visits + settings.exploration * bonus

    def rank(child: Node) -> tuple[object, ...]:
        return (promise(child) if settings.guided else (), uct(child), digest(seed, child.id))

    return max((child for child in parent.children if not _finished(child)), key=rank)


async def _expand(node: Node, actor: Actor, settings: SearchSettings) -> Expanded:
    simulator, actor.usage = actor.simulator, Usage()
    steps, diverged = simulator.steps, simulator.diverged
    moves: dict[object, Move] = {}
    for move in await actor.propose(node.turns, settings.width, settings.temperature):
        moves.setdefault(move.action if settings.guided else move, move)
    turns = [await simulator.play(node.turns, move) for move in moves.values()]
    return Expanded(
        node.id, turns, actor.usage, simulator.steps - steps, simulator.diverged - diverged
    )
