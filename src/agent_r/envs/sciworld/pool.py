"""A bounded number of JVMs, with a bounded number of games in each."""

import asyncio
from collections import Counter
from collections.abc import Callable

from agent_r.core.time_limits import queueing
from agent_r.envs.sciworld.jvm import Jvm, World


class Pool:
    """An episode keeps its world until it is closed, but occupies the JVM only while it steps.

    So waiting for the model holds up no one, and no game is ever unloaded to make room.
    """

    def __init__(self, launch: Callable[[], Jvm], jvms: int, games_per_jvm: int) -> None:
        self._launch, self._most = launch, jvms
        self._seats = asyncio.Semaphore(jvms * games_per_jvm)
        self._free: dict[Jvm, list[World]] = {}
        self._games: Counter[Jvm] = Counter()

    @property
    def jvms(self) -> list[Jvm]:
        return list(self._free)

    async def take(self) -> World:
        with queueing():
            await self._seats.acquire()
        try:
            return self.borrow()
        except BaseException:
            self._seats.release()
            raise

    def release(self, world: World) -> None:
        self.give_back(world)
        self._seats.release()

    def borrow(self) -> World:
        """A world in the least busy JVM, without waiting for a seat."""
        for jvm in self.jvms:
            if not jvm.alive:
                self._retire(jvm)
        if len(self._free) < self._most and all(self._games[jvm] for jvm in self._free):
            self._free[self._launch()] = []
        jvm = min(self._free, key=self._games.__getitem__)
        self._games[jvm] += 1
        return self._free[jvm].pop() if self._free[jvm] else World(jvm)

    def give_back(self, world: World) -> None:
        if world.jvm in self._free:
            self._games[world.jvm] -= 1
            self._free[world.jvm].append(world)

    def close(self) -> None:
        for jvm in self.jvms:
            self._retire(jvm)

    def _retire(self, jvm: Jvm) -> None:
        del self._free[jvm], self._games[jvm]
        jvm.stop()
