"""A job done by an outside trainer: a command that is handed an export and saves a model."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from agent_r.core.errors import AgentRError
from agent_r.core.examples import Example
from agent_r.core.processes import Process
from agent_r.runs.exports import FORMATS, write_rows
from agent_r.stages.training_job import Job
from agent_r.train.report import TrainingReport


async def hand_over(job: Job, examples: Sequence[Example], log: Path) -> TrainingReport:
    """`{output}` outlasts an interruption, so a trainer that can resume finds its own files."""
    settings, data, output = job.settings, job.unfinished / "data.jsonl", job.unfinished / "output"
    rows_of = FORMATS[settings.command_format or "messages"].rows
    assert rows_of and settings.command
    write_rows(data, chain.from_iterable(map(rows_of, examples)))
    values = {
        "data": data,
        "model": job.model.name,
        "output": output,
        "epochs": settings.epochs,
        "learning_rate": settings.peak_rate,
        "seed": job.seed,
    }
    command = [
        re.sub(r"\{(\w+)\}", lambda slot: str(values.get(slot[1], slot[0])), word)
        for word in settings.command
    ]
    for folder in (output, log.parent):
        folder.mkdir(exist_ok=True)
    with Process(command, log=log) as process:
        if status := await process.wait():
            raise AgentRError(
                f"train.command ended with status {status}. Its output is in {log}, and ends:\n"
                f"{process.last_lines()}"
            )
    from agent_r.train.adoption import adopt

    adopt(output, job.model, job.output)
    return TrainingReport(len(examples), 0, 0, [])
