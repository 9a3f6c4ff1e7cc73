"""Growing one tree, without a run."""

import asyncio

from agent_r.core.actor import Actor
from agent_r.core.simulator import simulate
from agent_r.core.tree import Planted, Tree
from agent_r.search import grow


def search(env, task, model, settings, events=(), max_tokens=64):
    async def run():
        async with simulate(env, task) as simulator:
            tree = Tree(Planted(env.name, task, simulator.opening, "test"), events)
            actor = Actor(model, simulator, max_tokens, seed=0)
            return tree, [event async for event in grow(tree, actor, settings)]

    return asyncio.run(run())


def shape(tree):
    return [(node.turns, node.visits, node.ending) for node in tree.nodes]
