"""What a tree costs beside the model. The baselines are figures on record for the reference."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from support.players import TEXTCRAFT, Scripted, WithoutSnapshots

from agent_r import Run
from benchmarks.result import Result
from benchmarks.wins import tokens_an_example

TREES = 40
REFERENCE_STEPS, REFERENCE_MEGABYTES = 7069, 9.46
MISTAKES = 0.75


def measure(out: Path) -> Iterator[Result]:
    for name, env in (("snapshots", TEXTCRAFT), ("replay", WithoutSnapshots())):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"preset": "paper", "tasks": f"train:{TREES}"}
            found = Run(folder, settings, envs=[env], model=Scripted(mistakes=MISTAKES)).collect()
            stored = sum(path.stat().st_size for path in Path(folder).rglob("*.jsonl"))
        notes = f"{found.nodes / TREES:.0f} nodes a tree; the baseline is on record, not run"
        yield Result(f"env_steps_{name}", found.env_steps / TREES, REFERENCE_STEPS, "a tree", notes)
    yield Result("disk", stored / TREES / 1e6, REFERENCE_MEGABYTES, "MB a tree", notes)
    settings = {"tasks": "validation"}
    yield tokens_an_example("wins_per_token_scripted", settings, Scripted(mistakes=MISTAKES))
