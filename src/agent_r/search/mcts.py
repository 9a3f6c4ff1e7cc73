"""Select, expand, back up. The next move depends on the tree alone, so a stored tree resumes."""

import math
from collections.abc import AsyncIterator
from dataclasses import replace

from agent_r.core.actor import Actor
from agent_r.core.protocols import Usage
from agent_r.core.reflection import with_reflection
from agent_r.core.seeds import digest
from agent_r.core.tree import Completed, Event, Expanded, Node, Recombined, RolledOut, Tree
from agent_r.core.turns import Ending, Move, ending_of
from agent_r.search.recombine import along_route, find_route
from agent_r.search.settings import SearchSettings


async def grow(tree: Tree, actor: Actor, settings: SearchSettings) -> AsyncIterator[Event]:
    """Search until the tree is complete, yielding each event after it is applied."""
    simulator = actor.simulator
    while not tree.complete:
        steps, diverged = simulator.steps, simulator.diverged
        event = await _next_event(tree, actor, settings)
        if isinstance(event, Expanded | Recombined):
            steps, diverged = simulator.steps - steps, simulator.diverged - diverged
            event = replace(event, env_steps=steps, diverged=diverged)
        tree.apply(event)
        yield event


async def _next_event(tree: Tree, actor: Actor, settings: SearchSettings) -> Event:
    simulator, may_sample = actor.simulator, not 0 < settings.expansions <= tree.expansions
    if tree.route:
        return await _follow_route(tree, actor, settings, may_sample)
    possible = settings.guided and simulator.forkable and simulator.env.hides_nothing
    news = not tree.wins and tree.expansions > tree.recombined_at
    may_recombine = settings.recombine and possible and news
    # An attempt takes many steps, so it waits until the tree has doubled or is about to end.
    if not may_recombine or tree.expansions < 2 * tree.recombined_at:
        event = await _explore(tree, actor, settings, may_sample)
        if not (may_recombine and isinstance(event, Completed)):
            return event
    return Recombined(await find_route(tree, simulator, settings.depth))


async def _follow_route(
    tree: Tree, actor: Actor, settings: SearchSettings, may_sample: bool
) -> Event:
    """The model is asked at every step, which shows the mistakes that it would make there."""
    simulator = actor.simulator
    node, remaining = await along_route(tree, simulator)
    if (ending := ending_of(node.turns, settings.depth)) or not remaining:
        return RolledOut(node.id, ending or Ending.LOST)
    if may_sample and not node.expansions:
        return await _expand(node, actor, settings)
    if any(child.turn.action == remaining[0].action for child in node.children):
        return RolledOut(node.id, Ending.LOST)  # refused this time: the environment has changed
    move = Move(simulator.env.read(remaining[0].reply).thought, remaining[0].action)
    turn = await simulator.play(node.turns, with_reflection(move, ""))
    return Expanded(node.id, [turn], Usage(), borrowed=True)


async def _explore(tree: Tree, actor: Actor, settings: SearchSettings, may_sample: bool) -> Event:
    def worth_resampling(node: Node) -> bool:
        """It keeps turning up new mistakes, and was not itself reached by one."""
        fresh = any(child.turn.outcome.refused for child in node.children[node.newest :])
        depth = len(node.turns)
        sound = depth == tree.supplied or (depth > tree.supplied and not node.turn.outcome.refused)
        return settings.guided and fresh and sound and node.expansions <= settings.resamples

    # Beside a step known to win, every new mistake is an example.
    for node in (node for win in tree.wins if may_sample for node in win.path()):
        if worth_resampling(node):
            return await _expand(node, actor, settings)
    may_resample = may_sample and settings.guided and settings.resamples
    if may_resample and (lacking := _short_of_mistakes(tree, settings.mistakes)):
        return await _expand(lacking, actor, settings, for_mistakes=True)
    if tree.root.visits >= settings.rollouts or _finished(tree.root):
        return tree.totals()

    node, ties = tree.root, digest(actor.seed, tree.env, tree.task, tree.root.visits)
    while node.children:
        child = _select(node, settings, ties)
        if child.turn.outcome.refused and worth_resampling(node):
            break
        node = child
    if not node.children and (ending := _ending(node, tree.supplied, settings)):
        return RolledOut(node.id, ending)
    if settings.guided and not tree.wins and 0 < settings.stall <= tree.stalled:
        # A partial reward may still make a good path, but only one that has an end.
        best = max((end.reward for end in tree.nodes if end.is_end), default=0)
        return RolledOut(node.id, Ending.LOST) if node.reward > best else tree.totals()
    if not may_sample or 0 < settings.wins <= len(tree.wins):
        return tree.totals()
    return await _expand(node, actor, settings)


def _short_of_mistakes(tree: Tree, wanted: int) -> Node | None:
    """The least sampled node before the first win that still gives a mistake every two requests."""
    path = tree.wins[0].path()[tree.supplied : -1] if tree.wins else []
    found = {node: sum(child.turn.outcome.refused for child in node.children) for node in path}
    paying = [node for node, count in found.items() if node.expansions < 2 * (count + 1)]
    if sum(found.values()) >= wanted:
        return None
    return min(paying, key=lambda node: node.expansions, default=None)


def _finished(node: Node) -> bool:
    return node.visits > 0 and all(map(_finished, node.children))


def _ending(node: Node, supplied: int, settings: SearchSettings) -> Ending | None:
    if ending := ending_of(node.turns, settings.depth):
        return ending
    if node.expansions:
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

    unfinished = [child for child in parent.children if not _finished(child)]
    ranks = [(promise(child) if settings.guided else (), uct(child)) for child in unfinished]
    highest = max(ranks)
    best = [child for child, rank in zip(unfinished, ranks, strict=True) if rank == highest]
    return best[0] if len(best) == 1 else max(best, key=lambda child: digest(seed, child.id))


async def _expand(
    node: Node, actor: Actor, settings: SearchSettings, for_mistakes: bool = False
) -> Expanded:
    """`for_mistakes` samples the tail too, and keeps only what is refused and so never trained."""
    simulator, actor.usage = actor.simulator, Usage()
    moves: dict[object, Move] = {}
    known = {child.turn.action for child in node.children}
    min_p = 0 if for_mistakes else settings.min_p
    proposed = await actor.propose(
        node.turns, settings.width, settings.temperature, node.expansions, min_p
    )
    if settings.guided:  # an action keeps its most usual thought, since that may be trained on
        proposed = sorted(proposed, key=lambda move: (-proposed.count(move), len(move.thought)))
    for move in proposed:
        if move.action not in known:
            moves.setdefault(move.action if settings.guided else move, move)
    turns = [await simulator.play(node.turns, move) for move in moves.values()]
    turns = [turn for turn in turns if turn.outcome.refused or not for_mistakes]
    return Expanded(node.id, turns, actor.usage)
