"""What a tree costs beside the model. The baselines are figures on record for the reference."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from random import Random

from support.players import TEXTCRAFT, Scripted, WithoutSnapshots, craft_clumsily

from agent_r import Run
from agent_r.core.turns import Message
from benchmarks.result import Result
from benchmarks.wins import tokens_an_example

TREES = 40
REFERENCE_STEPS, REFERENCE_MEGABYTES = 7069, 9.46
MISTAKES = 0.75


def stubborn(messages: Sequence[Message], rng: Random) -> str:
    """Errs as the player behind the reference's figures does: half of the time, and in loops."""
    answers = [message.content for message in messages[3::2]]
    refusals = len(list(takewhile(lambda text: text.startswith("Could not"), answers[::-1])))
    if rng.random() < min(0.95, refusals / 2):
        return messages[-2].content
    return craft_clumsily(messages, rng, mistakes=0.5)


def measure(out: Path) -> Iterator[Result]:
    for suffix, model in (("", Scripted(stubborn)), ("_erratic", Scripted(mistakes=MISTAKES))):
        for name, env in (("snapshots", TEXTCRAFT), ("replay", WithoutSnapshots())):
            with tempfile.TemporaryDirectory() as folder:
                settings = {"preset": "paper", "tasks": f"train:{TREES}"}
                found = Run(folder, settings, envs=[env], model=model).collect()
                stored = sum(path.stat().st_size for path in Path(folder).rglob("*.jsonl"))
            notes = f"{found.nodes / TREES:.0f} nodes a tree; the baseline is on record, not run"
            steps = found.env_steps / TREES
            yield Result(f"env_steps_{name}{suffix}", steps, REFERENCE_STEPS, "a tree", notes)
        yield Result(f"disk{suffix}", stored / TREES / 1e6, REFERENCE_MEGABYTES, "MB a tree", notes)
    settings = {"tasks": "validation"}
    yield tokens_an_example("wins_per_token_scripted", settings, Scripted(mistakes=MISTAKES))
