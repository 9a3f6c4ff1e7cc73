"""Joining a cluster that is already running, and sharing its nodes out among workers."""

import logging
import os
import re
import socket
from dataclasses import dataclass

import ray

from agent_r.core.errors import AgentRError

WORKERS_RESOURCE = "agent_r_workers"
_ADDRESS = re.compile(r"(?:ray://)?\[?(?P<host>[\w.:-]+)\]?:(?P<port>\d{1,5})")
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Place:
    node: str
    host: str
    number: int
    cpus: int
    gpus: int


def join(address: str) -> bool:
    """Whether a connection was made; one that the caller has made is used as it is."""
    if ray.is_initialized():
        return False
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    # Given `local`, Ray would start a cluster.
    if not (parts := _ADDRESS.fullmatch(address)) and address != "auto":
        raise AgentRError(
            f"--ray-address takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}. "
            "Start the cluster yourself, with `ray start --head`."
        )
    try:
        if parts:  # Ray itself would keep trying for minutes
            socket.create_connection((parts["host"], int(parts["port"])), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise AgentRError(
            f"Cannot join a Ray cluster at {address}: {' '.join(str(error).split())}\n"
            "Start it and run this on one of its nodes, or work without: --set ray_address="
        ) from None
    # Ray has no option for this, and would print pages about a lost worker among the results.
    ray._private.worker._worker_logs_enabled = False
    return True


def places(gpus_wanted: int | None) -> list[Place]:
    """A worker for every `gpus_wanted` GPUs, or else for every node. None: it holds no weights."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]  # type: ignore[no-untyped-call]
    gpus = (gpus_wanted or 0) * any(node["Resources"].get("GPU") for node in nodes)
    found = []
    for node in nodes:
        has = node["Resources"]
        room = int(min(has["CPU"], has.get("GPU", 0) // gpus if gpus else has["CPU"]))
        count = min(room, int(has.get(WORKERS_RESOURCE, room if gpus else 1)))
        for number in range(count):
            # Ray sizes torch's threads by this, so a model on the CPU asks for its share.
            cpus = 1 if gpus or gpus_wanted is None else int(has["CPU"]) // count
            found.append(Place(node["NodeID"], node["NodeManagerAddress"], number, cpus, gpus))
    return found
