"""The commands that show results."""

import sys
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agent_r.cli import options as o
from agent_r.cli.text import printable
from agent_r.report import MAX_MEGABYTES

commands = typer.Typer()


class TableFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    CSV = "csv"


@commands.command()
def report(
    source: o.Folder,
    to: Annotated[
        Path | None, typer.Option(help="The file to write; by default DIR/report.html.")
    ] = None,
    max_mb: Annotated[float, typer.Option(help="The file's size limit.")] = MAX_MEGABYTES,
    as_json: o.Json = False,
) -> None:
    """Write one page that shows a run, and works offline."""
    from agent_r.cli.results import show, show_report
    from agent_r.report.single_file import write_report

    reported = write_report(source, to, max_mb)
    if as_json:
        show(reported, as_json)
    else:
        show_report(reported)


@commands.command()
def view(
    source: o.Folder,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")
    ] = 0,
    as_json: o.Json = False,
) -> None:
    """Browse a run of any size, even while it is running."""
    from agent_r.report.server import Viewer

    with Viewer(source, port) as viewer, suppress(KeyboardInterrupt):
        print(f'{{"url": "{viewer.url}"}}' if as_json else viewer.url, flush=True)
        print("Open that address in a browser. Ctrl-C stops the viewer.", file=sys.stderr)
        while True:
            time.sleep(3600)


@commands.command()
def compare(
    folders: Annotated[
        list[Path], typer.Argument(help="Run folders; the first is the baseline.", metavar="DIR...")
    ],
    format: Annotated[TableFormat, typer.Option(help="How to print the table.")] = TableFormat.TEXT,
    as_json: o.Json = False,
) -> None:
    """Paired differences between runs, or between the checkpoints of one."""
    from agent_r.cli.results import show, show_differences
    from agent_r.report import comparison

    compared = comparison.compare(*folders)
    if as_json:
        show(compared, as_json)
    else:
        show_differences(compared.rows, format)
        for note in compared.notes:
            print(printable(note), file=sys.stderr)
