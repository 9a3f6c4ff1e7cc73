"""Finding environments by name."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment
from agent_r.core.section import Section, explain
from agent_r.settings import Settings

BUILT_IN = {"textcraft": "TextCraft", "sciworld": "SciWorld", "webshop": "WebShop"}
"""Each package gives this class and its `...Options`, and imports without its extra."""


def options_of(name: str) -> type[Section]:
    return getattr(import_module(f"agent_r.envs.{name}"), f"{BUILT_IN[name]}Options")  # type: ignore[no-any-return]


def load_environments(
    settings: Settings, approve: Callable[[str], None], own: Sequence[Environment] = ()
) -> dict[str, Environment]:
    """By name. `approve(setting)` raises unless the user has named that setting's value."""
    given = {env.name: env for env in own}
    envs = {
        name: given.get(name) or _built_in(name, settings.env_options.get(name, {}))
        for name in settings.env
    }
    for name in settings.env_options.keys() - envs.keys():
        raise AgentRError(f"env_options.{name}: {name} is not among the environments.")
    return envs


def _built_in(name: str, options: Mapping[str, Any]) -> Environment:
    if name not in BUILT_IN:
        raise AgentRError(f"Unknown environment {name!r}. Choose from: {', '.join(BUILT_IN)}.")
    try:
        checked = options_of(name).model_validate(options)
    except ValidationError as error:
        raise AgentRError(explain(error, f"env_options.{name}.")) from None
    return getattr(import_module(f"agent_r.envs.{name}"), BUILT_IN[name])(checked)  # type: ignore[no-any-return]
