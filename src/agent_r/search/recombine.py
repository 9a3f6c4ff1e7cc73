"""Winning with replies that a tree already holds, in another order. No model is asked.

A weak model often names every step of a win, but too early, too late or too few times.
"""

from collections.abc import Sequence

from agent_r.core.simulator import Simulator, State
from agent_r.core.tree import Node, Tree
from agent_r.core.turns import Turn


async def find_route(tree: Tree, simulator: Simulator, depth: int) -> list[Turn]:
    """Steps that win after the supplied ones, of which none can be left out. Empty if none do."""
    start, room = simulator.locate(tree.start.turns), depth - tree.supplied
    known: dict[str, Turn] = {}
    for node in tree.nodes[tree.supplied + 1 :]:
        if node.turn.action not in known or known[node.turn.action].outcome.refused:
            known[node.turn.action] = node.turn
    route = await _cycle_through(simulator, start, [*known.values()], room)
    # Later and less usual replies go first, so that a slip never stands in for the real thing.
    for spare in reversed([turn for turn in known.values() if turn in route]):
        rest = [turn for turn in known.values() if turn in route and turn is not spare]
        route = await _cycle_through(simulator, start, rest, room) or route
    route = await _shortened(simulator, start, route)
    grouped = sorted(route, key=route.index)
    if len(route) > room:
        return []
    return grouped if await _wins(simulator, start, grouped) else route


async def along_route(tree: Tree, simulator: Simulator) -> tuple[Node, list[Turn]]:
    """The last node on the way to the route's win, and the steps that remain after it.

    The model's own replies lead wherever they can, the most usual first.
    """
    node, remaining = tree.start, tree.route
    while remaining:
        for child in sorted(node.children, key=lambda child: not child.turn.outcome.won):
            if child.turn.outcome.won:
                return child, []
            actions = [turn.action for turn in remaining]
            if child.turn.action in actions and not child.turn.outcome.refused:
                at = actions.index(child.turn.action)
                rest = remaining[:at] + remaining[at + 1 :]
                # The route's own next step is not checked, or a changed answer would stall it.
                if not at or await _wins(simulator, simulator.locate(child.turns), rest):
                    node, remaining = child, rest
                    break
        else:
            break
    return node, remaining


async def _cycle_through(
    simulator: Simulator, state: State, turns: Sequence[Turn], rounds: int
) -> list[Turn]:
    """Take each step that is accepted, round after round. Empty unless that wins."""
    taken: list[Turn] = []
    for _ in range(rounds):
        for turn in turns:
            after, outcome = await simulator.advance(state, turn)
            if outcome.won:
                return [*taken, turn]
            if not (outcome.refused or outcome.done):
                state = after
                taken.append(turn)
    return []


async def _shortened(simulator: Simulator, start: State, route: Sequence[Turn]) -> list[Turn]:
    states, needed = await simulator.states_along(start, route[:-1]), list(route[-1:])
    for index in reversed(range(len(route) - 1)):
        if not await _wins(simulator, states[index], needed):
            needed.insert(0, route[index])
    return needed


async def _wins(simulator: Simulator, state: State, turns: Sequence[Turn]) -> bool:
    """Whether each step is accepted, and the last one wins."""
    for turn in turns:
        if state.outcome.done:
            return False
        state, outcome = await simulator.advance(state, turn)
        if outcome.refused:
            return False
    return state.outcome.won
