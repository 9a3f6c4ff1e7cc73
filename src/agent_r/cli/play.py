"""Typing actions into an environment."""

import asyncio
import json
import sys
from dataclasses import asdict
from typing import Any

from agent_r.cli.text import printable
from agent_r.core.errors import AgentRError, Outage
from agent_r.core.protocols import Environment
from agent_r.core.simulator import closing, simulate
from agent_r.core.tasks import select_tasks
from agent_r.core.turns import Move, Outcome, Turn
from agent_r.envs import load_environments
from agent_r.settings import chosen_values, resolve


def play_by_hand(given: dict[str, Any], task: int, as_json: bool) -> None:
    settings = resolve({}, chosen_values(None, given))
    env, *others = load_environments(settings, approve=lambda setting: None).values()
    if others:
        raise AgentRError("`play` takes one environment. Name one, with --env or --env-url.")
    try:
        # `asyncio.run` would hold Ctrl-C back while a line is being read.
        asyncio.new_event_loop().run_until_complete(_play(env, task, as_json))
    except Outage as outage:
        raise AgentRError(str(outage)) from outage


async def _play(env: Environment, task: int, as_json: bool) -> None:
    def show(outcome: Outcome) -> None:
        ending = f"\nThe episode is over, with reward {outcome.reward:g}." * outcome.done
        text = json.dumps(asdict(outcome)) if as_json else printable(outcome.observation) + ending
        print(text, flush=True)

    turns: list[Turn] = []
    async with closing([env]), simulate(env, select_tasks([env], str(task))[0].id) as simulator:
        show(Outcome(simulator.opening.observation))
        for line in sys.stdin:
            if action := line.lstrip("\ufeff").strip():
                turns.append(await simulator.play(turns, Move("", action)))
                show(turns[-1].outcome)
                if turns[-1].outcome.done:
                    break
