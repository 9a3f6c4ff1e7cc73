"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Config = Annotated[Path | None, Argument(help="A TOML file of settings.", metavar="[CONFIG.toml]")]
Folder = Annotated[Path, Argument(help="A run folder.", metavar="DIR")]
Out = Annotated[Path, Option("--out", help="The run folder. Naming an old one resumes it.")]
NewOut = Annotated[
    Path | None, Option("--out", help="A new folder, to try other settings on the same inputs.")
]
Envs = Annotated[list[str] | None, Option("--env", help="An environment; may be repeated.")]
EnvUrls = Annotated[
    list[str] | None, Option("--env-url", help="An AgentGym server; may be repeated.")
]
RayAddress = Annotated[str | None, Option(help="A Ray cluster to work on.")]
Tasks = Annotated[str | None, Option(help="train, test, train:50, 40,58, 0-99 or @FILE.")]
ModelName = Annotated[
    str | None, Option("--model", help="A hub name or a folder; with --base-url, the served name.")
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible server, with its /v1.")]
Seed = Annotated[int | None, Option(help="Every random draw derives from it.")]
Preset = Annotated[str | None, Option(help="default, paper or demo.")]
Assignments = Annotated[
    list[str] | None, Option("--set", help="Any setting, as section.key=value; may be repeated.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]

_SETTING_OF = {
    "env": "env",
    "env_url": "env_url",
    "tasks": "tasks",
    "model": "model.name",
    "base_url": "model.base_url",
    "ray_address": "ray_address",
    "seed": "seed",
    "preset": "preset",
}


def given(options: dict[str, Any], **other_meanings: str) -> dict[str, Any]:
    """The settings among a command's options, by dotted name."""
    from agent_r.settings import parse_assignment

    named = {
        setting: options[option]
        for option, setting in (_SETTING_OF | other_meanings).items()
        if options.get(option) not in (None, [], ())
    }
    return named | dict(map(parse_assignment, options.get("assignments") or []))
