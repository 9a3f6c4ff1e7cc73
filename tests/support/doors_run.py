"""The whole loop on a tiny transformer. As a script, it kills itself at a chosen point."""

import json
import os
import signal
import sys
from pathlib import Path
from random import Random

from agent_r import Progress, Run
from support.doors import Doors


def settings(model):
    return {
        "model": {"name": model, "cache_gb": 0.05, "dtype": "float32"},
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
    """Strikes at a random moment of the first stage that has not yet had its share of victims."""

    def __init__(self, graves, kills_a_stage):
        self.graves, self.kills_a_stage = graves, kills_a_stage
        self.dead = graves.read_text().splitlines()
        self.rng = Random(len(self.dead))

    def begin(self, stage, total):
        self.stage, self.left = stage, total * self.rng.uniform(0, 0.4)
        self.advance(0)

    def advance(self, amount):
        self.left -= amount
        if self.left <= 0 and self.dead.count(self.stage) < self.kills_a_stage:
            self.graves.write_text("".join(f"{stage}\n" for stage in [*self.dead, self.stage]))
            self.kills_a_stage, self.calls = 0, self.rng.randrange(1, 1500)
            sys.setprofile(self.count_down)

    def count_down(self, *event):
        """Counting calls, not time, makes the moment the same in every run."""
        self.calls -= 1
        if not self.calls:
            os.kill(os.getpid(), signal.SIGKILL)


def run_until_it_survives(folder, model, graves, kills_a_stage):
    """Forks, so that torch is imported once, and prints the exit status of each attempt."""
    import agent_r.models.local
    import agent_r.train.trainer  # noqa: F401

    statuses = []
    while not statuses or statuses[-1] == -signal.SIGKILL:
        if not (child := os.fork()):
            assassin = Assassin(Path(graves), int(kills_a_stage))
            Run(folder, settings(model), envs=[Doors()], progress=assassin).loop()
            os._exit(0)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    print(json.dumps(statuses))


if __name__ == "__main__":
    run_until_it_survives(*sys.argv[1:])
