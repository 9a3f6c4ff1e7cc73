"""Run the study, or go on with it, and print its tables."""

import argparse
import tomllib
from collections.abc import Collection, Sequence
from itertools import groupby, islice
from pathlib import Path

from agent_r.cli.progress import terminal_progress
from studies.textcraft import critics, tables
from studies.textcraft.arms import Arms, Point
from studies.textcraft.records import Records

HERE, OUT = Path(__file__).parent, Path("runs/study")


def carry_on(arms: Arms, records: Records, tasks: str, only: Collection[str] = ()) -> None:
    for (arm, _), points in groupby(arms.points(), lambda point: (point.arm, point.seed)):
        run = list(points)
        if not all(map(records.has, run)) and (not only or arm in {"start", *only}):
            finish(run, arms, records, tasks)
    plan = arms.plan["critics"]
    for name in plan["models"]:
        if not records.has_verdicts(name) and (not only or "critics" in only):
            arms.progress.note(f"critic {name}")
            steps = list(islice(critics.known_steps(arms.first_trees()), plan["steps"]))
            records.put_verdicts(name, critics.verdicts(name, steps, plan["max_tokens"]))


def finish(run: Sequence[Point], arms: Arms, records: Records, tasks: str) -> None:
    """Rounding can send a rebuilt run another way, and the rows of two runs must not be mixed."""
    for at, point in enumerate(run):
        arms.progress.note(f"{point.arm}, seed {point.seed}, iteration {point.iteration}")
        reached = arms.reach(point, records.updates())
        if records.has(point) and not records.agree(point, reached):
            arms.progress.note("This run differs from the recorded one, and replaces it from here.")
            records.forget(run[at:])
        if not records.has(point):
            records.measure(point, reached, arms.player(reached.checkpoint, point.arm, tasks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="arms, or `critics`; by default all")
    parser.add_argument("--rehearse", action="store_true", help="on validation tasks, in runs/")
    options = parser.parse_args()
    records = Records(OUT / "rehearsal" if options.rehearse else HERE)
    with terminal_progress() as progress:
        arms = Arms(tomllib.loads((HERE / "study.toml").read_text()), OUT, progress)
        carry_on(arms, records, "validation" if options.rehearse else "test", options.only)
    tables.plot(records, records.folder / "scores.svg")
    print(tables.scores(records), tables.differences(records), tables.critics(records), sep="\n\n")
