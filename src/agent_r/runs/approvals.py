"""Which of a folder's stored settings its user has named in person.

A run folder may come from anyone, so the record lies outside it, with the user's own state.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from agent_r.core.errors import AgentRError
from agent_r.core.seeds import digest
from agent_r.settings import Settings

# What each guarded setting can do. One value stands for all the settings that go with it.
_GUARDED = {
    "env": ("run the code in", ()),
    "env_url": ("send actions to", ()),
    "ray_address": ("exchange code with", ()),
    "model.base_url": ("send your key to", ("model.api_key_env",)),
    "critic.base_url": ("send your key to", ("critic.api_key_env",)),
    "server.command": ("run", ("server.",)),
    "train.command": ("run", ()),
    "train.launch": ("start `accelerate launch` with", ()),
    "train.trackers": ("send metrics to", ()),
}


class Approvals:
    def __init__(self, folder: Path, settings: Settings, named: Iterable[str]) -> None:
        self._folder, self._values = folder, settings.flat()
        self.named = _GUARDED.keys() & named

    def remember(self) -> None:
        """Keep what is named now, so that later stages need not be told again."""
        for setting in self.named:
            # With no place to keep it, the user is only asked again.
            with suppress(OSError):
                self._mark(setting).parent.mkdir(parents=True, exist_ok=True)
                self._mark(setting).touch()

    def granted(self) -> Iterator[str]:
        return (each for each in _GUARDED if each in self.named or self._mark(each).exists())

    def require(self, setting: str, error: type[AgentRError] = AgentRError) -> None:
        """Call this just before acting on `setting`."""
        if setting not in self.granted():
            raise error(
                f"{self._folder} would {_GUARDED[setting][0]} {self._values[setting]!r}, which you "
                f"have not named for this folder. If you trust that, name it: --set {setting}=..."
            )

    def _mark(self, setting: str) -> Path:
        related = (setting, *_GUARDED[setting][1])
        values: dict[str, Any] = {k: v for k, v in self._values.items() if k.startswith(related)}
        return user_state_path("agent-r") / "approved" / digest(str(self._folder), setting, values)
