import asyncio
import subprocess
import sys
import time

import psutil
import pytest

from agent_r.core.errors import AgentRError
from agent_r.core.processes import Process

# Ignores SIGTERM, and leaves an orphan that does so too, in a session of its own.
STUBBORN = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
print(os.getpid(), file=open(sys.argv[1], "a"), flush=True)
time.sleep(60)
"""


def started(path):
    while not path.exists() or len(ids := path.read_text().split()) < 2:
        time.sleep(0.02)
    return [psutil.Process(int(id_)) for id_ in ids]


def test_stopping_ends_every_descendant(tmp_path):
    with Process([sys.executable, "-c", STUBBORN, tmp_path / "ids"], grace=0.1) as process:
        family = started(tmp_path / "ids")
        assert process.status is None
    assert not any(member.is_running() for member in family)


@pytest.mark.parametrize("with_its_children", [False, True])
def test_nothing_outlives_a_parent_that_is_killed(with_its_children, tmp_path):
    script = (
        "import sys, time; from agent_r.core.processes import Process; "
        "process = Process([sys.executable, '-c', *sys.argv[1:]], grace=0.1); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script, STUBBORN, tmp_path / "ids"]) as parent:
        family = started(tmp_path / "ids")
        for child in psutil.Process(parent.pid).children() if with_its_children else ():
            child.kill()
        parent.kill()
    assert psutil.wait_procs(family, timeout=30)[1] == []


def test_the_status_and_the_last_lines_as_plain_text(tmp_path):
    (log := tmp_path / "log").write_text("from an earlier start\n")
    script = r"import sys; print('one\n\n\x1b[31mtwo\x07', *sys.argv[1:]); sys.exit(3)"
    with Process([sys.executable, "-c", script, "$HOME; *"], log=log) as process:
        assert asyncio.run(process.wait()) == 3
        assert process.last_lines() == "one\ntwo $HOME; *"
        assert process.last_lines(1) == "two $HOME; *"


def test_a_missing_program_is_named():
    with pytest.raises(AgentRError, match="'no-such-program' was not found"):
        Process(["no-such-program"])
