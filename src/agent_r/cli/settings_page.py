"""The list of settings, made from their definitions. It is also docs/settings.md."""

import json
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from agent_r.envs import BUILT_IN, options_of
from agent_r.settings import Settings

_INTRODUCTION = """\
# Settings

Later layers win: the run folder's stored settings, the preset, a TOML file, then options and
`--set section.key=value`. A value after `--set` is TOML or plain text, and an empty one restores
the default. Relative paths start at the working directory. `agent-r settings` prints this page.
"""


def settings_page() -> str:
    tables = [_table("Top level", Settings)]
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, BaseModel) and field.description:
            tables.append(f"## `[{name}]`\n\n{_meaning(field)}\n")
        elif isinstance(field.default, BaseModel):
            tables.append(_table(f"`[{name}]`", type(field.default)))
    tables += [_table(f"`[env_options.{name}]`", options_of(name)) for name in BUILT_IN]
    return "\n".join([_INTRODUCTION, *tables])


def _table(title: str, section: type[BaseModel]) -> str:
    rows = [
        f"| `{name}` | {_default(field)} | {_meaning(field)} |\n"
        for name, field in section.model_fields.items()
        if not isinstance(field.default, BaseModel)
    ]
    return f"## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def _default(field: FieldInfo) -> str:
    text = json.dumps(field.default)
    return "unset" if field.default in (None, "") else f"`{text}`" if len(text) < 40 else "built in"


def _meaning(field: FieldInfo) -> str:
    meaning = " ".join((field.description or "").split())
    if get_origin(field.annotation) is Literal:
        return f"{meaning} One of {', '.join(f'`{each}`' for each in get_args(field.annotation))}."
    return meaning
