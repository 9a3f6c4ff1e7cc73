"""Other programs, started so that neither they nor their children outlive this one."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from agent_r.core.errors import AgentRError

_GUARD = Path(__file__).with_name("process_guard.py")
_TAIL_BYTES = 2**14
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Process:
    """Runs `command` without a shell, in a process group of its own. Leaving `with` stops it.

    `env` replaces the environment. Output goes to the end of `log`, or to a nameless file.
    Stopping sends SIGTERM, and SIGKILL `grace` seconds later.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        log: Path | None = None,
        grace: float = 2.0,
    ) -> None:
        program, *arguments = map(str, command)
        guarded = [str(os.getpid()), str(grace), find_program(program), *arguments]
        self._log = log.open("a+b") if log else tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._log_start = self._log.tell()
        self._guard = subprocess.Popen(
            [sys.executable, "-P", _GUARD, *guarded],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        self.group = self._guard.pid

    @property
    def status(self) -> int | None:
        """None while it runs. As in a shell, 128 + N means that signal N ended it."""
        return self._guard.poll()

    async def wait(self) -> int:
        while (status := self.status) is None:
            await asyncio.sleep(0.05)
        return status

    def last_lines(self, count: int = 20) -> str:
        """The end of its output, safe to print. Call this before `stop`."""
        end = os.fstat(self._log.fileno()).st_size
        self._log.seek(max(self._log_start, end - _TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").splitlines()
        return "\n".join([_TERMINAL_CODES.sub("", line) for line in lines if line.strip()][-count:])

    def stop(self) -> None:
        """Returns once it and all its children are gone."""
        if self._log.closed:
            return
        self._guard.terminate()
        if self._guard.wait() < 0:  # the guard was killed before it could clear up
            with suppress(ProcessLookupError):
                os.killpg(self.group, signal.SIGKILL)
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def find_program(name: str) -> str:
    """Beside this Python first, since its environment need not have been activated."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if not (found := shutil.which(name, path=folders)):
        raise AgentRError(f"The program {name!r} was not found. Install it, or give its full path.")
    return str(Path(found).absolute())
