"""A Ray cluster on this machine, which can reach nothing else.

A head node looks up cloud metadata addresses as it starts, unless its home folder holds
`ray_bootstrap_config.yaml`. So it gets such a home, and a network with only loopback besides.
"""

import asyncio
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from agent_r.core.processes import Process, find_program

_BOOTSTRAP = "ray_bootstrap_config.yaml"
_TESTS = Path(__file__).parents[1]
_ISOLATE = [
    "unshare",
    *(["--map-root-user"] if os.geteuid() else []),
    "--net",
    *["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"],
]


def why_not():
    """The reason that no cluster can be started safely, if there is one."""
    if not find_spec("ray"):
        return "Ray is not installed"
    try:
        subprocess.run([*_ISOLATE, "true"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        return "`unshare` and `ip` cannot make a network namespace, and Ray starts only in one"
    return None


def run_isolated(*command, timeout=600):
    """The exit status and the output. Whatever the command has started ends with it."""
    with tempfile.TemporaryDirectory(prefix="r") as home:  # short, since sockets go in it
        Path(home, _BOOTSTRAP).write_text("max_workers: 0\n")
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        env |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # or Ray often fails to start a client's server
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes every node's address 127.0.0.1
            "PYTHONPATH": os.pathsep.join([str(_TESTS), str(_TESTS.parent)]),
        }
        with Process([*_ISOLATE, *command], env=env, cwd=_TESTS.parent) as process:
            return asyncio.run(asyncio.wait_for(process.wait(), timeout)), process.last_lines(200)


def _require_isolation():
    alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (alone and (Path.home() / _BOOTSTRAP).is_file()):
        raise RuntimeError("Ray may only be started under `run_isolated`.")


def start_as_a_user(*options):
    """`ray start --head`, which lasts until what `run_isolated` runs has ended."""
    _require_isolation()
    head = ["--head", "--node-ip-address=127.0.0.1", "--include-dashboard=false"]
    subprocess.run([find_program("ray"), "start", *head, *options], check=True)


@contextmanager
def cluster(*nodes):
    """The first node is the head."""
    _require_isolation()
    from ray.cluster_utils import Cluster

    started = Cluster(enable_token_auth=False)
    watchful = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    try:
        started.add_node(include_dashboard=False, _system_config=watchful, **nodes[0])
        for node in nodes[1:]:
            started.add_node(**node)
        yield started
    finally:
        started.shutdown()
