"""Generated tokens for each verified example: the default search against the paper's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from agent_r import Model, Run
from agent_r.search import SearchSettings
from benchmarks.result import Result


def tokens_an_example(name: str, settings: dict, model: Model | None = None) -> Result:
    """Both kinds of tree get the default revision, with the `value` critic."""
    costs, solved = [], []
    with tempfile.TemporaryDirectory() as folder:
        paper = Run(folder, {"preset": "paper"}).settings.search
        for index, search in enumerate([SearchSettings(), paper]):
            given = settings | {"search": search.model_dump(), "revise.critic": "value"}
            run = Run(Path(folder, str(index)), given, model=model)
            found, revised = run.collect(), run.revise()
            tokens = found.completion_tokens + revised.repair_usage.completion_tokens
            costs.append(tokens / revised.examples)
            solved.append(f"{found.solved} ({revised.examples} examples)")
    notes = f"solved {solved[0]} against {solved[1]} of {found.trees}"
    return Result(name, *costs, "tokens an example", notes)


def measure(out: Path) -> Iterator[Result]:
    from benchmarks.search import warm_started

    demo = Run(out / "model", {"preset": "demo"}).settings
    settings = {"env_options": demo.env_options, "play": demo.play.model_dump()}
    settings |= {"model.name": warm_started(out), "tasks": "validation:16"}
    yield tokens_an_example("wins_per_token", settings)
