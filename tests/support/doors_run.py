"""The whole loop on a tiny transformer. As a script, it kills itself at a chosen point."""

import json
import os
import signal
import sys
from pathlib import Path

from agent_r import Progress, Run
from support.doors import Doors


def settings(model):
    return {
        "model": {"name": model, "cache_gb": 0.05},
        "iterations": 2,
        "concurrency": 4,
        "play.max_tokens": 12,
        "warm_start": {"demonstrations": "solver", "tasks": "train:5", "epochs": 40},
        "search": {"depth": 5, "width": 8, "expansions": 8},
        "revise": {"critic": "value", "max_revisions": 1},
        "train": {"learning_rate": 5e-3, "epochs": 8, "precision": "float32"},
        "eval.max_steps": 4,
        "promote.margin": -100,
    }


class Assassin(Progress):
    """Strikes part of the way through the first stage that no earlier victim died in."""

    def __init__(self, graves):
        self.graves = graves

    def begin(self, stage, total):
        self.stage, self.left = stage, total / 3

    def advance(self, amount):
        self.left -= amount
        if self.left <= 0 and self.stage not in self.graves.read_text().splitlines():
            self.graves.write_text(f"{self.graves.read_text()}{self.stage}\n")
            os.kill(os.getpid(), signal.SIGKILL)


def run_until_it_survives(folder, model, graves):
    """Forks, so that torch is imported once, and prints the exit status of each attempt."""
    import agent_r.models.local
    import agent_r.train.trainer  # noqa: F401

    statuses = []
    while not statuses or statuses[-1] == -signal.SIGKILL:
        if not (child := os.fork()):
            Run(folder, settings(model), envs=[Doors()], progress=Assassin(Path(graves))).loop()
            os._exit(0)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    print(json.dumps(statuses))


if __name__ == "__main__":
    run_until_it_survives(*sys.argv[1:])
