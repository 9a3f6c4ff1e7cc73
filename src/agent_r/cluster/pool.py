"""The driver's side: keeping a worker in every place, handing out jobs and answering calls."""

import asyncio
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from operator import attrgetter
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agent_r.cluster import WorkerLost
from agent_r.cluster.nodes import Place, join, places
from agent_r.cluster.worker import Call, Failed, Worker, unwrap
from agent_r.core.concurrency import together
from agent_r.core.errors import AgentRError

_SECONDS_TO_START, _SECONDS_TO_CLOSE, _SECONDS_IF_INTERRUPTED = 120, 60, 3
_Report = Callable[..., None] | None


class Pool:
    """`opener` is as in `Worker.open`. Each worker does up to `slots` jobs at once."""

    def __init__(
        self,
        address: str,
        opener: Callable[..., Any],
        home: object,
        note: Callable[[str], None],
        slots: int,
        gpus_wanted: int | None,
    ) -> None:
        try:
            self._opener = cloudpickle.dumps(opener)  # type: ignore[no-untyped-call]
        except (TypeError, pickle.PicklingError) as error:
            raise AgentRError(
                f"Your environment or model cannot be sent to Ray's workers ({error}). "
                "Let it open its files and connections when first used."
            ) from None
        self._home, self._note, self._slots, self._gpus = home, note, slots, gpus_wanted
        self._hired: dict[Place, _Hired] = {}
        self._joined = join(address)

    def fill(self, persist: bool = True) -> int:
        """Hire for every vacant place, and count the workers. Only if we `persist` is a place
        tried again whose last worker never started."""
        before, self._hired = self._hired, {}
        for place in places(self._gpus):
            worker = before.pop(place, None)
            if not worker or (worker.loss and (persist or worker.started)):
                worker = _Hired(place, self._opener, self._home, self._note, self._slots)
            self._hired[place] = worker
        for worker in before.values():
            worker.lose("its node has left the cluster")
        return len(self._alive())

    async def perform(self, job: Callable[..., Any], report: _Report) -> Any:
        if any(worker.loss and worker.started for worker in self._hired.values()):
            self.fill(persist=False)
        return await min(self._alive(), key=attrgetter("load")).perform(job, report)

    async def everywhere(self, job: Callable[..., Any]) -> None:
        async def on(worker: _Hired) -> None:
            with suppress(WorkerLost):
                await worker.perform(job, None)

        self.fill()
        await together(on(worker) for worker in self._alive())
        self.fill(persist=False)

    async def close(self) -> None:
        try:
            await together(worker.dismiss() for worker in self._hired.values())
        finally:
            if self._joined:
                ray.shutdown()

    def _alive(self) -> list[_Hired]:
        if alive := [worker for worker in self._hired.values() if not worker.loss]:
            return alive
        cause = next((worker.loss for worker in self._hired.values()), None)
        gpus = f" and {self._gpus} GPUs (server.gpus)" if self._gpus else ""
        raise AgentRError(
            f"Ray has no worker for this run: {cause or f'no node has a CPU{gpus}'}. Every node "
            "needs agent-r installed and resources to spare (see `ray status`)."
        )


class _Hired:
    def __init__(
        self, place: Place, opener: bytes, home: object, note: Callable[[str], None], slots: int
    ) -> None:
        self.place, self.load, self.started, self.loss = place, 0, False, ""
        self._home, self._note, self._slots = home, note, asyncio.Semaphore(slots)
        self._numbers, self._interrupted = count(), False
        self._reports: dict[int, _Report] = {}
        options = {
            "num_cpus": place.cpus,
            "num_gpus": place.gpus,
            "max_concurrency": 2 * slots + 8,  # with room for jobs that are being cancelled
            "scheduling_strategy": NodeAffinitySchedulingStrategy(place.node, soft=False),
            "enable_task_events": False,
        }
        self._actor: Any = ray.remote(Worker).options(**options).remote()
        self._opened = asyncio.Event()
        self._serving = asyncio.ensure_future(self._serve(opener))
        self._serving.add_done_callback(lambda _: self._why_it_ended())  # or asyncio would print it

    async def perform(self, job: Callable[..., Any], report: _Report) -> Any:
        self._reports[number := next(self._numbers)] = report
        self.load, self._interrupted = self.load + 1, False
        try:
            async with self._slots:
                await self._opened.wait()
                if not self._serving.done():
                    return await self._result_of(number, job)
        except RayTaskError:
            raise  # a fault in the code, whose traceback is wanted
        except RayError as error:
            self.lose(_cause(error))
        finally:
            self.load -= 1
            del self._reports[number]
        raise self._why_it_ended()

    def lose(self, cause: str) -> None:
        if not self.loss:
            self.loss = cause
            self._note(f"A worker on {self.place.host} is lost: {cause}.")
            self._stop()

    async def dismiss(self) -> None:
        """It is asked first, so that it can stop its server and close its environments."""
        try:
            if self.started and not self.loss:
                patience = _SECONDS_IF_INTERRUPTED if self._interrupted else _SECONDS_TO_CLOSE
                with suppress(RayError, TimeoutError):
                    await asyncio.wait_for(_get(self._actor.close.remote()), patience)
        finally:
            self._stop()

    async def _result_of(self, number: int, job: Callable[..., Any]) -> Any:
        sent = self._actor.perform.remote(number, pickle.dumps(job))
        result = _get(sent)
        try:
            await asyncio.wait([result, self._serving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if unfinished := result.cancel():
                self._interrupted = True
                ray.cancel(sent)
        if unfinished:
            raise self._why_it_ended()
        return unwrap(result.result())

    async def _serve(self, opener: bytes) -> None:
        """Ends if a call cannot be acted on, since later ones would leave a gap in the record."""
        try:
            try:
                # Apart from `open`, since an environment may rightly take long to load.
                await asyncio.wait_for(_get(self._actor.__ray_ready__.remote()), _SECONDS_TO_START)
            except TimeoutError:
                return self.lose(f"it found no free resources in {_SECONDS_TO_START} s")
            unwrap(await _get(self._actor.open.remote(opener)))
            self.started = True
            self._opened.set()
            answers: dict[int, Any] = {}
            while True:
                answers = await self._answer(await _get(self._actor.exchange.remote(answers)))
        except RayError as error:
            self.lose(_cause(error))
        finally:
            self._opened.set()

    async def _answer(self, calls: list[Call]) -> dict[int, Any]:
        answers: dict[int, Any] = {}
        for number, target, arguments in calls:
            if target is None:
                answers[number] = None
            elif isinstance(target, int):
                if report := self._reports.get(target):
                    report(*arguments)
            elif inspect.isawaitable(result := attrgetter(target)(self._home)(*arguments)):
                try:
                    answers[number] = await result
                except AgentRError as error:
                    answers[number] = Failed.of(error)
        return answers

    def _why_it_ended(self) -> BaseException:
        fault = self._serving.done() and not self._serving.cancelled() and self._serving.exception()
        return fault or WorkerLost(f"a worker on {self.place.host} was lost ({self.loss})")

    def _stop(self) -> None:
        self._serving.cancel()
        self._opened.set()
        ray.kill(self._actor)


def _get(reference: Any) -> asyncio.Future[Any]:
    """Shielded, because cancelling one of its futures breaks a `ray://` connection."""
    future = asyncio.wrap_future(reference.future())
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return asyncio.shield(future)


def _cause(error: RayError) -> str:
    """Ray's messages run to a page. A Python error's last line says the most."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    telling = lines[-1] if "Error:" in lines[-1] else lines[0]
    return telling.strip(" .")[:300]
