"""Run the study, or go on with it, and print its table."""

import argparse
import tomllib
from pathlib import Path

from agent_r import Progress
from agent_r.cli.progress import terminal_progress
from studies.textcraft.arms import Arms
from studies.textcraft.records import Records

HERE = Path(__file__).parent


def carry_on(plan: dict, out: Path, records: Records, progress: Progress) -> None:
    arms = Arms(plan, out, progress)
    for point in arms.points():
        if not records.has(point):
            progress.note(f"{point.arm}, seed {point.seed}, iteration {point.iteration}")
            records.measure(point, *arms.reach(point))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on validation tasks, in runs/")
    plan, out = tomllib.loads((HERE / "study.toml").read_text()), Path("runs/study")
    records = Records(HERE)
    if parser.parse_args().rehearse:
        plan["shared"]["eval"]["tasks"] = "validation"
        records = Records(out := Path("runs/rehearsal"))
    with terminal_progress() as progress:
        carry_on(plan, out, records, progress)
    print(records.table())
