"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from agent_r.cli.text import printable
from agent_r.core.progress import Progress

_BAR_WIDTH = 20
_SECONDS_BETWEEN_LOG_LINES = 20
_SECONDS_BETWEEN_REDRAWS = 0.2
_CLEAR_LINE = "\r\x1b[K"


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._stage = ""
        self._total = self._done = self._began = self._shown = 0.0

    def begin(self, stage: str, total: float) -> None:
        self.finish()
        self._stage, self._total, self._done = stage, total, 0.0
        self._began = time.monotonic()
        self._draw()

    def advance(self, amount: float) -> None:
        self._done += amount
        pause = _SECONDS_BETWEEN_REDRAWS if self._live else _SECONDS_BETWEEN_LOG_LINES
        if self._done >= self._total - 1e-6:
            self.finish()
        elif time.monotonic() - self._shown >= pause:
            self._draw()

    def note(self, message: str) -> None:
        print(_CLEAR_LINE * self._live + printable(message), file=sys.stderr, flush=True)

    def expect(self, seconds: float) -> None:
        if seconds >= 1:
            self.note(f"The remaining iterations should take about {_clock(seconds)}.")

    def finish(self) -> None:
        if stage := self._stage:
            self._stage = ""
            state = "done in" if self._done >= self._total - 1e-6 else "stopped after"
            self.note(f"{stage}: {state} {_clock(time.monotonic() - self._began)}")

    def _draw(self) -> None:
        self._shown, share = time.monotonic(), self._done / self._total
        spent = self._shown - self._began
        left = f", about {_clock(spent / share - spent)} left" if share else ""
        if self._live:
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            line = f"{_CLEAR_LINE}{self._stage} {bar} {share:.0%}{left}"
            print(line, end="", file=sys.stderr, flush=True)
        else:
            self.note(f"{self._stage}: {share:.0%}{left}")


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    progress = TerminalProgress()
    try:
        yield progress
    finally:
        progress.finish()


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
