"""Scripted stand-ins for a language model. Each reply depends only on its request."""

import re
from collections import deque
from functools import lru_cache
from random import Random

from agent_r import Completion, Model, Usage
from agent_r.envs.textcraft import TextCraft

TEXTCRAFT = TextCraft()


class WithoutSnapshots(TextCraft):
    async def start(self, task):
        game = super().start(task)

        class Live:
            observation = game.observation

            async def step(self, action):
                return game.step(action)

        return Live()


def is_critique(messages):
    return "Judgement:" in messages[-1].content


def honest_verdict(messages, rng):
    last = messages[-1].content.rpartition("Observation: ")[2]
    failed = last.startswith(("Could not", "Wrong"))
    return "It failed.\nJudgement: Bad" if failed else "It worked.\nJudgement: Good"


def craft_clumsily(messages, rng, mistakes):
    """Follows the solver, but fetches exact amounts, so that its detours can use things up."""
    game = _game_after(tuple(messages))
    action = _next_action(game, game.goal)
    if rng.random() < mistakes:
        recipes = re.findall(r"^craft .*", game.observation, re.M)
        action = rng.choice(
            [
                rng.choice(recipes),
                rng.choice(recipes),
                f"get 1 {game.goal}",
                "inventory",
                "get 1 sand",
            ]
        )
    thought = rng.choice(["On we go.", "This comes next.", "One more step."])
    return f"Thought: {thought}\nAction: {action}"


@lru_cache(maxsize=4096)
def _game_after(messages):
    if len(messages) == 2:
        return TEXTCRAFT.start(TEXTCRAFT.recognise(messages[1].content))
    game = _game_after(messages[:-2]).fork()
    game.step(TEXTCRAFT.read(messages[-2].content).action)
    return game


def _next_action(game, item):
    book = game.book
    recipe = min(book.ways_to_make(item), key=book.recipe_depth)
    used = []
    for name, count in recipe.ingredients:
        way = min(book.ways_to_make(name), key=book.recipe_depth, default=None)
        name = way.item if way else name
        if (missing := count - game.inventory.get(name, 0)) > 0:
            return _next_action(game, name) if way else f"get {missing} {name}"
        used.append(f"{count} {name}")
    return f"craft {recipe.count} {recipe.item} using {', '.join(used)}"


class Scripted(Model):
    identity = "scripted"

    def __init__(self, act=None, judge=honest_verdict, mistakes=0.4, remember=True):
        self.act = act or (lambda messages, rng: craft_clumsily(messages, rng, mistakes))
        self.judge = judge
        self.requests = deque(maxlen=None if remember else 0)

    async def sample(self, request):
        self.requests.append(request)
        script = self.judge if is_critique(request.messages) else self.act
        rng = Random(request.seed)
        texts = [script(request.messages, rng) for _ in range(request.n)]
        return Completion(texts, Usage(1, self.count_tokens(request.messages), 10 * request.n))
