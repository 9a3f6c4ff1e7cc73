"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_r.cli import checking, fetching, looking
from agent_r.cli import options as o
from agent_r.core.errors import AgentRError, BudgetSpent

if TYPE_CHECKING:
    from agent_r.api import Run

app = typer.Typer(
    help="Make a language-model agent better at a multi-turn task from its own mistakes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (looking, checking, fetching):
    app.add_typer(module.commands)
FAILED, OUT_OF_BUDGET, INTERRUPTED = 1, 3, 130


@contextmanager
def _open(folder: Path, settings: dict[str, Any], config: Path | None = None) -> Iterator[Run]:
    from agent_r.api import Run
    from agent_r.cli.progress import terminal_progress

    try:
        with terminal_progress() as progress:
            yield Run(folder, settings, config=config, progress=progress)
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


def _show(result: object, as_json: bool) -> None:
    from agent_r.cli.results import show

    show(result, as_json)


@app.command()
def run(
    out: o.Out,
    config: o.Config = None,
    env: o.Envs = None,
    env_url: o.EnvUrls = None,
    tasks: o.Tasks = None,
    model: o.ModelName = None,
    base_url: o.BaseUrl = None,
    ray_address: o.RayAddress = None,
    seed: o.Seed = None,
    preset: o.Preset = None,
    assignments: o.Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Try a few tasks, and estimate the whole run's cost.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Search, revise, train, evaluate, promote, and repeat."""
    from agent_r.cli.results import show_summary

    with _open(out, o.given(locals()), config) as folder:
        if dry_run:
            return _show(folder.dry_run(), as_json)
        summary = folder.loop()
    if as_json:
        _show(summary, as_json)
    else:
        show_summary(summary, folder.examples())
    if not summary.iterations[0].checkpoint:
        raise AgentRError(f"Nothing was trained. {summary.advice}")


@app.command()
def collect(
    out: o.Out,
    config: o.Config = None,
    env: o.Envs = None,
    env_url: o.EnvUrls = None,
    tasks: o.Tasks = None,
    model: o.ModelName = None,
    base_url: o.BaseUrl = None,
    ray_address: o.RayAddress = None,
    seed: o.Seed = None,
    preset: o.Preset = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Grow a search tree for each task."""
    with _open(out, o.given(locals()), config) as folder:
        result = folder.collect()
    _show(result, as_json)


@app.command()
def revise(
    source: o.Folder,
    out: o.NewOut = None,
    env: o.Envs = None,
    env_url: o.EnvUrls = None,
    model: o.ModelName = None,
    base_url: o.BaseUrl = None,
    ray_address: o.RayAddress = None,
    seed: o.Seed = None,
    preset: o.Preset = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Turn trees into examples."""
    with _open(source, o.given(locals())) as folder:
        result = folder.revise(out)
    _show(result, as_json)


@app.command()
def export(
    source: o.Folder,
    to: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    format: Annotated[
        str,
        typer.Option(
            help="messages, trl, xtuner, ms-swift, axolotl, llama-factory, reference, preferences."
        ),
    ] = "messages",
    iteration: Annotated[int | None, typer.Option(min=1, help="Only this iteration.")] = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Write examples for another trainer."""
    with _open(source, o.given(locals())) as folder:
        result = folder.export(to, format, iteration)
    _show(result, as_json)


@app.command()
def train(
    source: o.Folder,
    out: o.NewOut = None,
    model: Annotated[
        str | None, typer.Option(help="The weights to train, where a served model searched.")
    ] = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Train a checkpoint on the examples."""
    with _open(source, o.given(locals(), model="train.base")) as folder:
        result = folder.train(out)
    _show(result, as_json)


@app.command("eval")
def evaluate(
    out: o.Out,
    config: o.Config = None,
    env: o.Envs = None,
    env_url: o.EnvUrls = None,
    tasks: o.Tasks = None,
    model: o.ModelName = None,
    base_url: o.BaseUrl = None,
    ray_address: o.RayAddress = None,
    from_failures: Annotated[
        Path | None, typer.Option(help="The revision test: continue this run's failed episodes.")
    ] = None,
    prefixes: Annotated[
        Path | None, typer.Option(help="A file of replies to play on from.")
    ] = None,
    seed: o.Seed = None,
    preset: o.Preset = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Score a model by plain play."""
    with _open(out, o.given(locals(), tasks="eval.tasks"), config) as folder:
        result = folder.evaluate(from_failures, prefixes)
    _show(result, as_json)


@app.command("import")
def import_reference(
    path: Annotated[Path, typer.Argument(help="A file or a folder that the reference wrote.")],
    out: o.Out,
    env: o.Envs = None,
    env_url: o.EnvUrls = None,
    preset: o.Preset = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Bring in the reference implementation's trees, rows and results."""
    with _open(out, o.given(locals())) as folder:
        result = folder.import_reference(path)
    _show(result, as_json)


@app.command()
def play(
    task: Annotated[int, typer.Option(help="The task's id.")],
    env: Annotated[str | None, typer.Option(help="The environment.")] = None,
    env_url: o.EnvUrls = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Play a task yourself, one action a line."""
    from agent_r.cli.play import play_by_hand

    play_by_hand(o.given(locals()), task, as_json)


@app.command("settings")
def list_settings() -> None:
    """List every setting, with its default."""
    from agent_r.cli.settings_page import settings_page

    print(settings_page(), end="")


def main() -> None:
    try:
        app(prog_name="agent-r")
    except (AgentRError, OSError) as error:
        from agent_r.cli.text import printable

        out_of_budget = isinstance(error, BudgetSpent)
        print(printable(f"{'' if out_of_budget else 'Error: '}{error}"), file=sys.stderr)
        sys.exit(OUT_OF_BUDGET if out_of_budget else FAILED)
