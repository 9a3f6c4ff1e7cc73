"""Benches on a Ray cluster."""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from agent_r.cluster import import_ray
from agent_r.core.protocols import Environment, Model
from agent_r.core.simulator import closing
from agent_r.runs.approvals import Approvals
from agent_r.settings import Settings
from agent_r.stages.bench import Bench
from agent_r.stages.home import Home

if TYPE_CHECKING:
    from agent_r.cluster.pool import Pool


def hire(like: Bench, envs: Sequence[Environment], model: Model | None) -> Pool:
    import_ray()
    from agent_r.cluster.pool import Pool

    folder, settings = like.folder, like.settings
    approvals = Approvals(folder.path, settings, like.approvals.granted())
    served = [each for each in (settings.model, settings.critic) if each.base_url and each.key()]
    keys = {each.api_key_env: each.key() for each in served}
    make = partial(Bench, folder, settings, approvals, envs, model)
    return Pool(
        settings.ray_address or "",
        partial(_at_work, make, keys),
        like.home,
        like.home.note_once,
        settings.concurrency,
        _gpus_wanted(settings),
    )


def _gpus_wanted(settings: Settings) -> int | None:
    """None if workers load no weights at all."""
    served = settings.model.base_url and (settings.server.adapters or not settings.train.base)
    loaded = [] if served else [settings.model]
    loaded += [settings.critic] if settings.critic.name and not settings.critic.base_url else []
    if not loaded:
        return None
    return 0 if all(each.device == "cpu" for each in loaded) else settings.server.gpus


@asynccontextmanager
async def _at_work(make: partial[Bench], keys: dict[str, str], home: Home) -> AsyncIterator[Bench]:
    """The life of one worker's bench."""
    os.environ.update(keys)
    logging.getLogger("agent_r").addHandler(_Noting(home))
    bench = make(home)
    async with closing(bench.envs.values()):
        try:
            yield bench
        finally:
            await bench.unload()


class _Noting(logging.Handler):
    def __init__(self, home: Home) -> None:
        super().__init__(logging.WARNING)
        self._home = home

    def emit(self, record: logging.LogRecord) -> None:
        self._home.note_once(record.getMessage())
