import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support.servers import FakeServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def outside_data():
    if not (folder := os.environ.get("AGENT_R_TEST_DATA")):
        pytest.skip("AGENT_R_TEST_DATA does not name the folder of recorded benchmark data")
    return Path(folder)


@pytest.fixture
def serve():
    servers = []

    def start(*arguments, **options):
        servers.append(FakeServer(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support.tiny import save_model

    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a scratch directory, and parses its result if that is JSON."""

    def run(*arguments, fails=False, stdin=None):
        command = [sys.executable, "-m", "agent_r", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        assert bool(done.returncode) == fails, done.stderr
        if fails:
            return done.stderr
        return json.loads(done.stdout) if "--json" in arguments and not stdin else done.stdout

    return run
