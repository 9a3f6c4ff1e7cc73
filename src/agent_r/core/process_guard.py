"""The script between `Process` and its command: PARENT GRACE COMMAND...

A parent that is killed cannot clear up, so this does, once the parent or the command is gone.
It runs as two processes, because some parents (Ray's workers) kill their children as they go.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_PAUSE = 0.05


def guard(parent: int, grace: float, command: list[str]) -> int:
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    outer = os.getpid()
    if inner := os.fork():
        while not (ended := os.waitpid(inner, os.WNOHANG))[0]:
            if stops or os.getppid() != parent:
                os.kill(inner, signal.SIGTERM)
            time.sleep(_PAUSE / 2)
        if (status := os.waitstatus_to_exitcode(ended[1])) < 0:
            os.killpg(outer, signal.SIGKILL)
        return status
    if sys.platform == "linux":  # orphans stay our descendants, even in sessions of their own
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        return 126
    while child.poll() is None and not stops and os.getppid() == outer:
        time.sleep(_PAUSE)
    status = -signal.SIGTERM if child.returncode is None else child.returncode
    _end_descendants(grace)
    return status if status >= 0 else 128 - status


def _end_descendants(grace: float) -> None:
    deadline, asked = time.monotonic() + grace, set[psutil.Process]()
    while left := {*psutil.Process().children(recursive=True), *filter(_lives, asked)}:
        for process in left:
            with suppress(psutil.NoSuchProcess):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= left
        time.sleep(_PAUSE / 5)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    # At once, since a late SIGTERM would kill an interpreter that is shutting down.
    os._exit(guard(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
