"""Paired differences between the checkpoints of one run, or between the results of several."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from agent_r.core.errors import AgentRError
from agent_r.evaluate import scores
from agent_r.report.episodes import UNSORTED, Episodes, PlayedSet, in_env
from agent_r.report.reader import Reader
from agent_r.runs.records import BASE

# Settings under which the same model would score differently.
_CONDITIONS = ("eval.max_steps", "eval.stop_loops", "eval.temperature", "play.", "env_options.")


@dataclass(frozen=True)
class Difference:
    """Scores are points out of 100, on the tasks that both sides played."""

    tasks: str
    """The name of the set."""
    env: str | None
    """None for all environments together."""
    baseline: str
    baseline_checkpoint: str
    run: str
    checkpoint: str
    pairs: int
    unpaired: int
    before: float
    after: float
    difference: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Compared:
    rows: list[Difference]
    notes: list[str]
    """What was left out, and what makes two sides unlike."""


class _Side:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self.name, self.reader = str(folder), Reader(Path(folder))
        self.episodes = Episodes(self.reader)
        self.start, self.incumbent = self.reader.start_and_incumbent()

    def results(self, among: PlayedSet) -> list[str]:
        """The incumbent; or, where that has not played, the models whose results were imported."""
        own = {BASE, self.start, self.incumbent, *self.reader.lineages()}
        played = [name for name in self.episodes.checkpoints if self.episodes.played(name, among)]
        return [self.incumbent] if self.incumbent in played else [n for n in played if n not in own]


def compare(*folders: str | PathLike[str]) -> Compared:
    """Each folder's result against the first's; or one folder's checkpoints against its first."""
    if not folders:
        raise AgentRError("Name at least one run folder.")
    first, *others = sides = [_Side(folder) for folder in folders]
    rows: list[Difference] = []
    # Validation tasks chose the checkpoints, so they would flatter them.
    sets = [each for each in first.episodes.sets() if each.purpose != "promotion"]
    for among in sets:
        entries = [(side, name) for side in sides for name in side.results(among)]
        if not others:
            entries = [(first, name) for name in among.played]
        if entries and entries[0][0] is first:
            rows += [row for entry in entries[1:] for row in _rows(among, entries[0], entry)]

    notes = [f"{s.name}: {path} {why}." for s in sides for path, why in s.reader.unread.items()]
    if any(among.name == UNSORTED for among in sets) and first.start != first.incumbent:
        notes.append(f"{first.name} has no task-sets.json, so its validation tasks count too.")
    if not any(first.results(among) for among in sets) and not rows:
        problem = f"{first.name} has no score to compare with. Run `agent-r eval --out` on it."
    elif unmatched := [side.name for side in others if all(r.run != side.name for r in rows)]:
        problem = (
            f"{unmatched[0]} has not been scored on any task of {first.name}. "
            "Run `agent-r eval` with the same --env and --tasks in both."
        )
    elif not rows:
        problem = f"Only one checkpoint was scored in {first.name}. Name a second folder."
    else:
        return Compared(rows, notes + [note for side in others for note in _unlike(first, side)])
    raise AgentRError(" ".join([problem, *notes[:3]]))


def _rows(among: PlayedSet, old: tuple[_Side, str], new: tuple[_Side, str]) -> Iterator[Difference]:
    before, after = (side.episodes.played(name, among) for side, name in (old, new))
    for env in [None, *among.envs][len(among.envs) == 1 :]:
        size = sum(env in (None, task.env) for task in among.tasks)
        paired = scores.compare(in_env(before, env), in_env(after, env), size)
        if paired.tasks and (env or len(paired.by_env) == len(among.envs)):
            yield Difference(
                tasks=among.name,
                env=env,
                baseline=old[0].name,
                baseline_checkpoint=old[1],
                run=new[0].name,
                checkpoint=new[1],
                pairs=paired.tasks,
                unpaired=paired.errors,
                before=paired.before,
                after=paired.after,
                difference=paired.difference,
                interval=paired.interval,
            )


def _unlike(first: _Side, other: _Side) -> Iterator[str]:
    ours, theirs = first.reader.settings(), other.reader.settings()
    keys = sorted(key for key in {*ours, *theirs} if key.startswith(_CONDITIONS))
    if differing := [key for key in keys if ours.get(key) != theirs.get(key)]:
        yield f"{other.name} was played with another {', '.join(differing)} than {first.name}."
