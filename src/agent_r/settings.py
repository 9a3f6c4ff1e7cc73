"""All settings, and how the layers that give them combine."""

import tomllib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    JsonValue,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from agent_r.core.actor import PlaySettings
from agent_r.core.errors import AgentRError
from agent_r.core.section import Section, explain
from agent_r.core.user_files import read_text
from agent_r.evaluate.settings import EvalSettings, PromoteSettings
from agent_r.models.budget import BudgetSettings
from agent_r.models.server_settings import ServerSettings
from agent_r.models.settings import ModelSettings
from agent_r.revise.settings import ReviseSettings
from agent_r.search.settings import SearchSettings
from agent_r.train.settings import TrainSettings, WarmStartSettings

PRESETS = ("default", "paper", "demo")
MAX_SETTINGS_BYTES = 2**20
_MAY_NAME_A_FILE = (
    "model.name",
    "model.tokenizer",
    "critic.name",
    "critic.tokenizer",
    "search.prefixes",
    "train.base",
    "train.chat_data",
    "warm_start.demonstrations",
    "env_options.textcraft.recipes",
    "env_options.webshop.data",
)
_NAME_TASKS = ("tasks", "eval.tasks", "promote.tasks", "warm_start.tasks")


class Settings(Section):
    preset: str = "default"
    """Values to start from: `default`, `paper` or `demo`."""
    env: list[str] = Field(default=["textcraft"], min_length=1)
    """The environments: built in, `FILE.py:CLASS`, `MODULE:CLASS`, or an entry point's name."""
    env_url: list[str] = []
    """AgentGym servers, to play their environments on in place of the built-in engines."""
    env_options: dict[str, dict[str, JsonValue]] = {}
    """Each environment's own settings, under its name."""
    tasks: str = "train"
    """The tasks to search."""
    iterations: PositiveInt = 3
    """Rounds of search, revision, training and promotion."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Every random draw derives from it."""
    concurrency: PositiveInt = 64
    """Tasks under way at once; with Ray, on each worker."""
    ray_address: str | None = None
    """A Ray cluster to search, revise and evaluate on."""
    model: ModelSettings = ModelSettings()
    critic: ModelSettings = ModelSettings()
    """A separate model to judge steps, with the same settings as `model`. By default the actor
    judges. Without a `base_url` of its own it is loaded in this process."""
    server: ServerSettings = ServerSettings()
    budget: BudgetSettings = BudgetSettings()
    play: PlaySettings = PlaySettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    search: SearchSettings = SearchSettings()
    revise: ReviseSettings = ReviseSettings()
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()
    promote: PromoteSettings = PromoteSettings()

    @field_validator("env", "env_url", mode="before")
    @classmethod
    def _one_name(cls, env: Any) -> Any:
        return [env] if isinstance(env, str) else env

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.revise.reflection == "stock" and not self.play.stock_wait:
            raise ValueError("revise.reflection=stock teaches `wait`, so set play.stock_wait=true")
        if self.critic.base_url and not self.critic.name:
            raise ValueError("critic.base_url needs critic.name")
        return self

    def flat(self) -> dict[str, Any]:
        return dict(flatten(self.model_dump(mode="json")))


def chosen_values(config: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the user says now, by dotted name: a TOML file, overridden by the values given."""
    from_file = _parse_toml(read_text(config, MAX_SETTINGS_BYTES), config) if config else {}
    return {key: _normal(key, value) for key, value in [*flatten(from_file), *flatten(given)]}


def resolve(
    stored: Mapping[str, Any], chosen: Mapping[str, Any], settled: tuple[str, ...] = ()
) -> Settings:
    """Later layers win: a run folder's settings, the preset, and the values chosen.

    A new preset leaves the `settled` sections as they are stored.
    """
    values = dict(flatten(stored))
    before = values.get("preset", "default")
    if (preset := chosen.get("preset", before)) != before:
        changes = dict.fromkeys(_preset(before)) | _preset(preset)
        values |= {key: value for key, value in changes.items() if _section(key) not in settled}
    try:
        return Settings.model_validate(_nest({**values, **chosen}))
    except ValidationError as error:
        raise AgentRError(explain(error) + ".") from None


def parse_assignment(text: str) -> tuple[str, Any]:
    """`section.key=value`. The value is TOML, or else plain text; an empty one unsets."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise AgentRError(f"--set takes section.key=value, such as search.width=2, not {key!r}.")
    if key in (*_MAY_NAME_A_FILE, *_NAME_TASKS) and not value.startswith(("'", '"', "[")):
        return key, value or None
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value or None


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        table = nested
        for section in sections:
            if not isinstance(table := table.setdefault(section, {}), dict):
                raise AgentRError(f"{key}: {section} is a value, not a section.")
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    return nested


def _normal(key: str, value: Any) -> Any:
    """Paths become absolute, since a later stage may be run from another directory."""
    if key in _NAME_TASKS and isinstance(value, int | list | tuple | range):
        return str(value) if isinstance(value, int) else ",".join(map(str, value))
    if key in _NAME_TASKS and isinstance(value, str) and value.startswith("@"):
        return f"@{Path(value[1:]).expanduser().resolve()}"
    if key == "env" and isinstance(value, list | tuple):
        return [_normal(key, each) for each in value]
    if key == "env" and isinstance(value, str) and ".py:" in value:
        file, _, name = value.rpartition(":")
        return f"{Path(file).expanduser().resolve()}:{name}"
    if key in _MAY_NAME_A_FILE and isinstance(value, str | Path) and value not in ("", "solver"):
        path = Path(value).expanduser()
        return str(path.resolve() if path.exists() else value)
    return value


def _section(key: str) -> str:
    """`play.nearest_action` shapes the trees, so it is settled when search is."""
    return "search" if key == "play.nearest_action" else key.split(".")[0]


def _preset(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise AgentRError(f"Unknown preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    if name == "default":
        return {}
    return dict(flatten(tomllib.loads((files("agent_r") / "presets" / f"{name}.toml").read_text())))


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise AgentRError(f"{path} is not valid TOML: {error}.") from None
