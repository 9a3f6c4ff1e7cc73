"""Environments from elsewhere: a file, an import path, an entry point or a registry."""

import contextlib
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment
from agent_r.core.seeds import digest
from agent_r.envs import gymnasium
from agent_r.envs.own import OwnEnvironment

ENTRY_POINTS = "agent_r.envs"
Options = Mapping[str, Mapping[str, Any]]


def from_code(spec: str, options: Options) -> Environment:
    """`FILE.py:NAME`, `MODULE:NAME`, `gym:ID` or `gem:ID`. This runs the code that it names."""
    registry, _, id_ = spec.partition(":")
    if registry in gymnasium.REGISTRIES:
        with _loading(spec):
            return _from_target(*gymnasium.registered(registry, id_), options)
    place, _, attribute = spec.rpartition(":")
    with _loading(spec):
        if place.endswith(".py"):
            target = attrgetter(attribute)(_module_in(Path(place).expanduser().resolve()))
        else:
            target = pkgutil.resolve_name(spec)
        return _from_target(target, attribute.rpartition(".")[2].lower(), options)


def from_entry_point(name: str, options: Options, built_in: Iterable[str]) -> Environment:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise AgentRError(
            f"Unknown environment {name!r}. Choose from: "
            f"{', '.join([*built_in, *sorted(installed.names)])}; or name your own: FILE.py:CLASS."
        )
    with _loading(name):
        return _from_target(installed[name].load(), name, options)


def _from_target(target: Any, name: str, options: Options) -> Environment:
    """`target` is a class, a function that makes an environment, or one already made."""
    name = declared if isinstance(declared := getattr(target, "name", None), str) else name
    env = _build(target, name, dict(options.get(name, {})))
    if env.name != name and str(env.name) in options:  # it names itself only once it is made
        return _build(target, env.name, dict(options[env.name]))
    return env


def _build(target: Any, name: str, arguments: dict[str, Any]) -> Environment:
    instructions, gym = arguments.pop("instructions", None), arguments.pop("gym", {})
    made = target(**arguments) if callable(target) or arguments else target
    if callable(target) and hasattr(made, "reset") and not hasattr(made, "start"):
        made = gymnasium.adapted(partial(target, **arguments), made, name, gym)
    elif gym:
        raise AgentRError(f"env_options.{name}.gym: {name} is not in Gymnasium's style.")
    return OwnEnvironment(made, name, instructions)


@cache
def _module_in(path: Path) -> ModuleType:
    if not path.is_file():
        raise AgentRError(f"There is no file {path}. Name yours as --env FILE.py:CLASS.")
    name = f"{path.stem.replace('.', '_')}_{digest(str(path))[:8]}"  # shadows no other module
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that it can import its neighbours
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def _loading(spec: str) -> Iterator[None]:
    try:
        yield
    except AgentRError:
        raise
    except Exception as error:
        raise AgentRError(f"Cannot load the environment {spec}: {describe(error)}") from error


def describe(error: BaseException) -> str:
    """An exception from the user's code in one line, with the place that raised it."""
    ours = (
        "<",
        str(Path(__file__).parents[1]),
        pkgutil.__file__,
        contextlib.__file__,
        *importlib.__path__,
    )
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" ({f.filename}, line {f.lineno})" for f in frames if not f.filename.startswith(ours)
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"
