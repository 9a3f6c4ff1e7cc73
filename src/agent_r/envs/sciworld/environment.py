"""ScienceWorld on the `scienceworld` package."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat, PositiveInt

from agent_r.core.errors import AgentRError
from agent_r.core.processes import find_program
from agent_r.core.turns import Move, Outcome
from agent_r.envs.prompt_options import PromptOptions
from agent_r.envs.sciworld.game import Game
from agent_r.envs.sciworld.rules import SciWorldRules
from agent_r.envs.sciworld.thoughts import thought_for

if TYPE_CHECKING:
    from agent_r.envs.sciworld.jvm import World
    from agent_r.envs.sciworld.pool import Pool

_MOST_JVMS_BY_DEFAULT = 4


class SciWorldOptions(PromptOptions):
    max_moves: PositiveInt = 100
    """The game's own limit, past which an episode ends. `wait` costs 11 moves."""
    jvms: PositiveInt | None = None
    """The most Java processes. By default one for each core, up to 4."""
    games_per_jvm: PositiveInt = 64
    """The most episodes under way in one JVM. Further tasks wait their turn."""
    heap_mb: int = Field(default=256, ge=64)
    """Each JVM's heap limit."""
    call_timeout: PositiveFloat = Field(default=120, le=86400)
    """Seconds after which a JVM that gives no answer is replaced."""


class SciWorldEpisode:
    def __init__(self, pool: Pool, world: World, game: Game) -> None:
        self.observation = game.observation
        self._pool, self._world, self._game = pool, world, game
        self._closed = False

    async def step(self, action: str) -> Outcome:
        return await self._ask(self._game.step, action)

    async def nearest(self, action: str) -> list[str]:
        return await self._ask(self._game.nearest, action)

    async def _ask[T](self, method: Callable[[str], T], action: str) -> T:
        if self._closed:  # its world may hold another game by now
            raise AgentRError("This ScienceWorld episode is closed. Start another.")
        return await asyncio.wrap_future(self._world.jvm.submit(self._world, method, action))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._pool.release(self._world)


class SciWorld(SciWorldRules):
    def __init__(self, options: SciWorldOptions | None = None) -> None:
        self._options = options or SciWorldOptions()
        super().__init__(self._options)
        self._pool: Pool | None = None

    @property
    def pool(self) -> Pool:
        """Made at first need, so that training and exporting need no Java."""
        self._pool = self._pool or _open_pool(self._options)
        return self._pool

    async def start(self, task: int) -> SciWorldEpisode:
        pool = self.pool
        world = await pool.take()
        try:
            loading = world.jvm.submit(world, Game, world, task, self._options.max_moves)
            return SciWorldEpisode(pool, world, await asyncio.wrap_future(loading))
        except BaseException:
            pool.release(world)
            raise

    def solve(self, task: int) -> list[Move]:
        def gold_path() -> list[str]:
            return Game(world, task, self._options.max_moves, gold=True).play_gold_path()

        world = self.pool.borrow()
        try:
            actions = world.jvm.submit(world, gold_path).result()
        finally:
            self.pool.give_back(world)
        return [Move(thought_for(action), action) for action in actions]

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None


def _open_pool(options: SciWorldOptions) -> Pool:
    try:
        from agent_r.envs.sciworld.jvm import Jvm
        from agent_r.envs.sciworld.pool import Pool
    except ImportError:
        raise AgentRError("ScienceWorld needs agent-r's `sciworld` extra. Install it.") from None
    try:
        find_program("java")
    except AgentRError:
        raise AgentRError(
            "ScienceWorld needs Java, and there is no `java` on PATH. Install a runtime, as with "
            "`apt install default-jre-headless` or `conda install openjdk`."
        ) from None
    jvms = options.jvms or min(os.process_cpu_count() or 1, _MOST_JVMS_BY_DEFAULT)
    return Pool(lambda: Jvm(options.heap_mb, options.call_timeout), jvms, options.games_per_jvm)
