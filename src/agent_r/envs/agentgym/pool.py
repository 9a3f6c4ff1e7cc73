"""A bounded set of ids on one server. An id is dear to make, and some can never be freed."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field

from agent_r.core.errors import Outage
from agent_r.envs.agentgym.dialects import Game
from agent_r.envs.agentgym.link import Link, NoSuchRoute

_CLOSE_ATTEMPTS, _CLOSE_SECONDS = 4, 10


@dataclass(eq=False)
class Seat:
    """The right to one id, which is made at first need and replaced if it goes bad."""

    id: int | None = None
    game: Game | None = None
    """The game that the server is known to hold under that id."""
    users: list[object] = field(default_factory=list)
    failed_resets: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    creating: asyncio.Task[int] | None = None


class Pool:
    """`sticky` keeps each task on the id that began it. `one_reset_at_a_time` includes creation."""

    def __init__(
        self, link: Link, dialect: type[Game], size: int, sticky: bool, one_reset_at_a_time: bool
    ) -> None:
        self._link, self._dialect, self._size = link, dialect, size
        self._sticky, self._one_reset_at_a_time = sticky, one_reset_at_a_time
        self._seats: list[Seat] = []
        self._homes: dict[int, Seat] = {}
        self._retired: set[int] = set()
        self._can_close = True
        self._freed, self._resetting = asyncio.Event(), asyncio.Lock()

    async def take(self, task: int, user: object) -> Seat:
        while not (seat := self._free_seat(task) or self._seat_to_share(task, user)):
            await self._freed.wait()
        if not seat.users:
            seat.lock = asyncio.Lock()
        seat.users.append(user)
        if self._sticky:
            self._homes[task] = seat
        return seat

    def release(self, seat: Seat, user: object) -> None:
        seat.users.remove(user)
        self._freed.set()
        self._freed = asyncio.Event()

    async def reset(self, seat: Seat, task: int) -> tuple[Game, str]:
        """A new game on the seat's id, and its opening."""
        turn: AbstractAsyncContextManager[None] = (
            self._resetting if self._one_reset_at_a_time else nullcontext()
        )
        await self._close_retired()  # first, so that the server never holds more than the bound
        async with turn:
            if (id_ := seat.id) is None:
                if not seat.creating or seat.creating.done():
                    seat.creating = asyncio.create_task(self._create(seat))
                # If this were cancelled, no one would learn the id to close it.
                id_ = await asyncio.shield(seat.creating)
            game = seat.game = self._dialect(self._link, id_)
            seat.failed_resets += 1
            opening = await game.reset(task)
            seat.failed_resets = 0
            return game, opening

    def retire(self, seat: Seat) -> None:
        """Never use the seat's id again."""
        if seat.id is not None:
            self._retired.add(seat.id)
        seat.id, seat.game, seat.failed_resets = None, None, 0

    async def close(self) -> None:
        """Ids that the server cannot close are kept for the next command."""
        creating = [seat.creating for seat in self._seats if seat.creating]
        await asyncio.gather(*(job for job in creating if not job.done()), return_exceptions=True)
        held = [seat for seat in self._seats if seat.id is not None]
        self._retired |= {seat.id for seat in held if seat.id is not None}
        await self._close_retired()
        for seat in held:
            seat.id, seat.game = None if self._can_close else seat.id, None
        self._retired.clear()
        self._freed, self._resetting = asyncio.Event(), asyncio.Lock()
        await self._link.close()

    def _free_seat(self, task: int) -> Seat | None:
        if home := self._homes.get(task):
            return None if home.users else home
        if idle := [seat for seat in self._seats if not seat.users]:
            return min(idle, key=lambda seat: seat.id is None)
        if len(self._seats) == self._size:
            return None
        self._seats.append(Seat())
        return self._seats[-1]

    def _seat_to_share(self, task: int, user: object) -> Seat | None:
        """A user who holds a seat could wait for ever. Episodes on one id take turns by replay."""
        held = next((seat for seat in self._seats if user in seat.users), None)
        return held and self._homes.get(task, held)

    async def _create(self, seat: Seat) -> int:
        id_ = await self._dialect.create(self._link)
        for other in self._seats:
            if other.id == id_:  # the server was restarted, and counts from 0 again
                self.retire(other)
        self._retired.discard(id_)
        seat.id = id_
        return id_

    async def _close_retired(self) -> None:
        if self._retired:
            ids, self._retired = self._retired, set()
            await asyncio.gather(*map(self._close_id, ids))

    async def _close_id(self, id_: int) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    for _ in range(_CLOSE_ATTEMPTS):
                        if await self._try_to_close(id_):
                            return
        except asyncio.CancelledError:
            self._retired.add(id_)
            raise

    async def _try_to_close(self, id_: int) -> bool:
        try:
            if self._can_close:
                await self._link.post("close", bool, **{self._dialect.key: id_})
        except NoSuchRoute:
            self._can_close = False
        except Outage:
            return False
        return True
