"""What is measured at each point, kept in CSV files so that any machine can carry on."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from agent_r import Run
from agent_r.core.tasks import select_tasks
from agent_r.envs.textcraft import TextCraft
from agent_r.evaluate.episodes import PlayedEpisode, cut_failure
from agent_r.runs.files import appearing
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import BASE
from agent_r.stages.evaluation import stored_episodes
from studies.textcraft.arms import Point, Reached

COSTS = ("generated_tokens", "updates", "minutes")


@dataclass(frozen=True)
class Records:
    """A row of `results.csv` or `revisions.csv` is an episode, of `measures.csv` a point, and of
    `critics.csv` a step."""

    folder: Path

    @property
    def _failures(self) -> Path:
        return self.folder / "failures.jsonl"

    def has(self, point: Point) -> bool:
        return any(_point(row) == point for row in self.read("measures"))

    def agree(self, point: Point, reached: Reached) -> bool:
        """Other trees would hardly have cost the very same."""
        (row,) = (row for row in self.read("measures") if _point(row) == point)
        return all(int(row[n]) == getattr(reached, n) for n in ("generated_tokens", "updates"))

    def forget(self, points: Sequence[Point]) -> None:
        for point in reversed(points):  # if interrupted, the first still shows the disagreement
            for name in ("results", "revisions", "measures"):
                self._put(name, asdict(point), [])

    def updates(self) -> dict[Point, int]:
        return {_point(row): int(row["updates"]) for row in self.read("measures")}

    def measure(self, point: Point, reached: Reached, player: Run) -> None:
        score, tasks = player.evaluate(), select_tasks([TextCraft()], player.settings.eval.tasks)
        stored = stored_episodes(RunFolder(player.path).episodes(BASE))
        episodes = [stored[task] for task in tasks]
        player.evaluate(prefixes=self._frozen_failures(episodes))
        (continued,) = player.path.glob(f"episodes/{BASE}/continued-????????.jsonl")
        for name, played in (("results", stored), ("revisions", stored_episodes(continued))):
            rows = [{"task": t.id, "reward": played[t].reward} for t in tasks if t in played]
            self._put(name, asdict(point), rows)
        measures = {"loop_rate": round(score.loop_rate, 4)}
        self._put("measures", asdict(point), [measures | {n: getattr(reached, n) for n in COSTS}])

    def has_verdicts(self, critic: str) -> bool:
        return any(row["critic"] == critic for row in self.read("critics"))

    def put_verdicts(self, critic: str, verdicts: list[dict]) -> None:
        self._put("critics", {"critic": critic}, verdicts)

    def _frozen_failures(self, episodes: list[PlayedEpisode]) -> Path:
        """Cut once from the first point measured, which is `start`."""
        if not (path := self._failures).exists():
            cuts = {episode.task: cut_failure(episode, seed=0) for episode in episodes}
            rows = [
                {"task": t, "replies": [x.reply for x in cut]} for t, cut in cuts.items() if cut
            ]
            with appearing(path) as partial:
                partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def failures_with_a_refusal(self) -> set[int]:
        """The other failures were cut before any refusal, so a model may win without recovering."""
        env, found = TextCraft(), set()
        for failure in map(json.loads, self._failures.read_text().splitlines()):
            episode = env.start(failure["task"])
            if any(episode.step(env.read(reply).action).refused for reply in failure["replies"]):
                found.add(failure["task"])
        return found

    def read(self, name: str) -> list[dict]:
        path = self.folder / f"{name}.csv"
        return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    def _put(self, name: str, key: dict, values: list[dict]) -> None:
        """In place of any rows that hold `key`."""
        rows = [row for row in self.read(name) if any(row[k] != str(v) for k, v in key.items())]
        rows += [key | value for value in values]
        self.folder.mkdir(parents=True, exist_ok=True)
        with appearing(self.folder / f"{name}.csv") as partial, partial.open("w") as file:
            writer = csv.DictWriter(file, rows[-1], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def _point(row: dict) -> Point:
    return Point(row["arm"], int(row["seed"]), int(row["iteration"]))
