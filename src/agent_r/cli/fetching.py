"""Downloading a benchmark's data."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agent_r.cli import options as o

commands = typer.Typer()


class Benchmark(StrEnum):
    WEBSHOP = "webshop"


@commands.command()
def fetch(
    benchmark: Annotated[Benchmark, typer.Argument(help="Whose data to download.")],
    to: Annotated[
        Path | None, typer.Option(help="The folder. By default, where runs look for it.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option("--from", help="The address of a folder with the same files.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Download a benchmark's data files."""
    from agent_r.cli.text import printable
    from agent_r.envs.webshop.data import VARIABLE, default_folder, fetch_data

    folder = (to or default_folder()).expanduser().resolve()
    fetched = fetch_data(folder, mirror)
    if as_json:
        print(json.dumps({"folder": str(folder), "fetched": fetched}))
        return
    print(printable(f"The data is {'now' if fetched else 'already'} in {folder}."))
    if folder != default_folder().resolve():
        print(f"Name that folder in env_options.{benchmark}.data or {VARIABLE}.")
