"""Finding environments by name."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment
from agent_r.core.section import Section, explain
from agent_r.envs import plugins
from agent_r.envs.own import completed
from agent_r.settings import Settings

BUILT_IN = {"textcraft": "TextCraft", "sciworld": "SciWorld", "webshop": "WebShop"}
"""Each package gives this class and its `...Options`, and imports without its extra."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # a folder, and part of a dotted setting


def options_of(name: str) -> type[Section]:
    return getattr(import_module(f"agent_r.envs.{name}"), f"{BUILT_IN[name]}Options")  # type: ignore[no-any-return]


def load_environments(
    settings: Settings, approve: Callable[[str], None], own: Sequence[Environment] = ()
) -> dict[str, Environment]:
    """By name. `approve(setting)` raises unless the user has named that setting's value."""
    envs: dict[str, Environment] = {}
    for env in _each(settings, approve, own):
        if not (isinstance(env.name, str) and _NAME.fullmatch(env.name)):
            raise AgentRError(
                f"{env.name!r} cannot name an environment. Give it a `name` of up to 64 letters, "
                "digits, `_` and `-`."
            )
        if env.name.lower() in map(str.lower, envs):
            raise AgentRError(f"Two environments are called {env.name}. Leave out or rename one.")
        envs[env.name] = env
    for name in settings.env_options.keys() - envs.keys():
        raise AgentRError(
            f"env_options.{name}: {name} is not among the environments ({', '.join(envs)})."
        )
    return envs


def _each(
    settings: Settings, approve: Callable[[str], None], own: Sequence[Environment]
) -> Iterator[Environment]:
    served = [_connect(url, settings, approve) for url in dict.fromkeys(settings.env_url)]
    yield from served
    if served and not own and settings.env == Settings.model_fields["env"].default:
        return
    for spec in dict.fromkeys(settings.env):
        if given := [env for env in own if env.name == spec]:
            yield from map(completed, given)
        elif any(env.name == spec for env in served):
            continue
        elif spec in BUILT_IN:
            yield _built_in(spec, settings.env_options.get(spec, {}))
        elif ":" in spec:
            approve("env")
            yield plugins.from_code(spec, settings.env_options)
        else:
            yield plugins.from_entry_point(spec, settings.env_options, BUILT_IN)


def _connect(url: str, settings: Settings, approve: Callable[[str], None]) -> Environment:
    approve("env_url")
    from agent_r.envs.agentgym import connect

    return connect(url, settings.env, settings.env_options)


def _built_in(name: str, options: Mapping[str, Any]) -> Environment:
    try:
        checked = options_of(name).model_validate(options)
    except ValidationError as error:
        raise AgentRError(explain(error, f"env_options.{name}.")) from None
    return getattr(import_module(f"agent_r.envs.{name}"), BUILT_IN[name])(checked)  # type: ignore[no-any-return]
