"""`timings.json`: the seconds spent in each stage, over every command that worked on a folder."""

import time
from pathlib import Path

from agent_r.core.progress import Progress
from agent_r.runs.files import read_record, write_record

_SECONDS_BETWEEN_SAVES = 5  # the most that a kill loses, while a stage is advancing


def read_timings(path: Path) -> dict[str, float]:
    return read_record(path, dict[str, float]) or {}


class Timed(Progress):
    """Passes everything on. Time between two stages, such as loading, counts for the second."""

    def __init__(self, inner: Progress, path: Path) -> None:
        self._inner, self._path = inner, path
        self._stage, self._left, self._since = "", 0.0, time.monotonic()

    def begin(self, stage: str, total: float) -> None:
        if self._left:
            self.save()
        self._stage, self._left = stage, total
        self._inner.begin(stage, total)

    def advance(self, amount: float) -> None:
        if self._left:
            self._left = self._left - amount if self._left - amount > 1e-6 else 0
            if not self._left or time.monotonic() - self._since >= _SECONDS_BETWEEN_SAVES:
                self.save()
        self._inner.advance(amount)

    def note(self, message: str) -> None:
        self._inner.note(message)

    def expect(self, seconds: float) -> None:
        self._inner.expect(seconds)

    def save(self) -> None:
        """Add the time since the last save to the present stage."""
        if self._stage:
            seconds, now = read_timings(self._path), time.monotonic()
            seconds[self._stage] = round(seconds.get(self._stage, 0) + now - self._since, 3)
            self._since = now
            write_record(self._path, seconds)
