"""Each environment's own rules, with a server in place of its engine."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

from pydantic import ValidationError

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.protocols import Environment
from agent_r.core.section import Section, explain
from agent_r.core.turns import same_text
from agent_r.envs.agentgym.dialects import Game, SciWorldGame, TextCraftGame, WebShopGame
from agent_r.envs.agentgym.episode import RemoteEpisode
from agent_r.envs.agentgym.link import Link
from agent_r.envs.agentgym.pool import Pool
from agent_r.envs.sciworld import SciWorldOptions
from agent_r.envs.sciworld.rules import SciWorldRules
from agent_r.envs.textcraft import TextCraftOptions
from agent_r.envs.textcraft.rules import TextCraftRules
from agent_r.envs.webshop import WebShopOptions
from agent_r.envs.webshop.rules import WebShopRules

_WHEN_NONE_IS_NAMED = ["textcraft"]
_GREETING_SECONDS = 30


class Served(Environment):
    timeout = None  # each request has a limit of its own
    dialect: ClassVar[type[Game]]
    options: ClassVar[type[Section]]
    ids: ClassVar[int]
    sticky = one_reset_at_a_time = False

    def __init__(self, link: Link, options: Section) -> None:
        super().__init__(options)  # type: ignore[call-arg]
        size = link.limits.ids or self.ids
        self._pool = Pool(link, self.dialect, size, self.sticky, self.one_reset_at_a_time)

    async def start(self, task: int) -> RemoteEpisode:
        if task not in self.tasks():  # a server would wrap it round, or count from the end
            raise AgentRError(f"{self.name} has no task {task}.")
        episode = RemoteEpisode(self, self._pool, task)
        await episode.begin()
        return episode

    async def close(self) -> None:
        await self._pool.close()


class ServedTextCraft(Served, TextCraftRules):
    dialect, options, ids = TextCraftGame, TextCraftOptions, 64
    one_reset_at_a_time = True  # resets share one random generator

    def same(self, first: str, second: str) -> bool:
        """A reset may shuffle the recipes and pick other distractors. The goal makes the task."""
        if all(text.startswith("Crafting commands:") for text in (first, second)):
            first, second = (text.rpartition("\nGoal:")[2] for text in (first, second))
        return same_text(first, second)


class ServedSciWorld(Served, SciWorldRules):
    dialect, options, ids = SciWorldGame, SciWorldOptions, 4  # each id is a JVM of up to 2 GB


class ServedWebShop(Served, WebShopRules):
    dialect, options, ids = WebShopGame, WebShopOptions, 32
    sticky = True  # each id draws its own prices


_BY_GREETING: dict[str, type[Served]] = {
    "This is environment TextCraft.": ServedTextCraft,
    "This is environment ScienceWorld.": ServedSciWorld,
    "ok": ServedWebShop,
}


def connect(
    url: str, names: Sequence[str], options: Mapping[str, Mapping[str, Any]]
) -> Environment:
    """The environment that the server at `url` says it is. `options` are by environment."""
    link = Link(url)
    with ThreadPoolExecutor(1) as thread:  # a notebook's event loop may occupy this one
        greeting = thread.submit(asyncio.run, _greeting(link)).result()
    if not (served := _BY_GREETING.get(greeting)):
        raise AgentRError(
            f"{link.url} answers {greeting[:80]!r}. "
            "Give --env-url an AgentGym server of TextCraft, ScienceWorld or WebShop."
        )
    if served.name not in names and list(names) != _WHEN_NONE_IS_NAMED:
        raise AgentRError(
            f"{link.url} serves {served.name}, but the environments are {', '.join(names)}. "
            f"Add --env {served.name}, or give --env-url another address."
        )
    return served(link, _checked(served, options.get(served.name, {})))


async def _greeting(link: Link) -> str:
    try:
        async with asyncio.timeout(_GREETING_SECONDS):
            return await link.get("", str)
    except (Outage, TimeoutError) as error:
        raise AgentRError(
            f"No AgentGym server answers at {link.url} ({str(error) or 'it timed out'}). "
            "Start it, or give --env-url its address."
        ) from None
    finally:
        await link.close()


def _checked(served: type[Served], given: Mapping[str, Any]) -> Section:
    prefix = f"env_options.{served.name}."
    try:
        options = served.options.model_validate(given)
    except ValidationError as error:
        raise AgentRError(explain(error, prefix)) from None
    for name in options.model_dump(exclude_defaults=True, exclude={"instructions", "examples"}):
        default = served.options.model_fields[name].default or ""
        raise AgentRError(
            f"{prefix}{name} is for the built-in engine, and a server cannot follow it. Leave out "
            f"--env-url, or add --set {prefix}{name}={default}"
        )
    return options
