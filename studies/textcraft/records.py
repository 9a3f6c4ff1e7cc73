"""What is measured at each point, kept in CSV files so that any machine can carry on."""

import csv
import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from agent_r import Run, Usage
from agent_r.core.tasks import select_tasks
from agent_r.envs.textcraft import TextCraft
from agent_r.evaluate.episodes import PlayedEpisode, cut_failure
from agent_r.evaluate.scores import bootstrap
from agent_r.runs.files import appearing
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import Summary
from agent_r.stages.evaluation import stored_episodes
from studies.textcraft.arms import Point

_DEPTHS = (1, 2, 3, 4)


@dataclass(frozen=True)
class Records:
    """`results.csv` has a row an episode, and `measures.csv` a row a point."""

    folder: Path

    def has(self, point: Point) -> bool:
        return any(_point(row) == point for row in self._read("measures"))

    def measure(self, point: Point, run: Run, summary: Summary | None) -> None:
        score, folder = run.evaluate(), RunFolder(run.path)
        stored = stored_episodes(folder.episodes(folder.model_of(folder.open_iteration())))
        episodes = [stored[task] for task in select_tasks([TextCraft()], run.settings.eval.tasks)]
        continued = run.evaluate(prefixes=self._frozen_failures(episodes))
        iterations = summary.iterations if summary else []
        revising = Usage.total(
            usage
            for each in iterations
            for usage in (each.revision.critic.usage, each.revision.repair_usage)
        )
        searched = sum(each.collection.completion_tokens for each in iterations)
        measures = {
            "loop_rate": round(score.loop_rate, 4),
            "revision_test": round(continued.score, 2),
            "generated_tokens": searched + revising.completion_tokens,
            "minutes": round(sum(each.seconds for each in iterations) / 60, 1),
        }
        self._put("results", point, [{"task": e.task, "reward": e.reward} for e in episodes])
        self._put("measures", point, [measures])

    def table(self) -> str:
        """Markdown. Seeds are averaged within a task, and intervals are over tasks."""
        rewards = defaultdict(lambda: defaultdict(list))
        measures = defaultdict(list)
        for row in self._read("results"):
            rewards[row["arm"], row["iteration"]][int(row["task"])].append(float(row["reward"]))
        for row in self._read("measures"):
            measures[row["arm"], row["iteration"]].append(row)
        names = ("loop_rate", "revision_test", "generated_tokens", "minutes")
        heads = ["arm", "iteration", "seeds", "score", "over start"]
        lines = [[*heads, *(f"depth {depth}" for depth in _DEPTHS), *names]]
        lines.append(["---"] * len(lines[0]))
        depth_of, start = TextCraft().depth, rewards["start", "0"]
        for key, rows in sorted(measures.items()):
            means = {task: fmean(seeds) for task, seeds in rewards[key].items()}
            gains = [mean - start[task][0] for task, mean in means.items()]
            by_depth = [[means[t] for t in means if depth_of(t) == depth] for depth in _DEPTHS]
            cells = [*key, str(len(rows)), _with_interval([*means.values()]), _with_interval(gains)]
            cells += [f"{100 * fmean(part):.0f}" if part else "-" for part in by_depth]
            lines.append(cells + [f"{fmean(float(row[n]) for row in rows):g}" for n in names])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _frozen_failures(self, episodes: list[PlayedEpisode]) -> Path:
        """Cut once from the first point measured, which is `start`."""
        if not (path := self.folder / "failures.jsonl").exists():
            cuts = {episode.task: cut_failure(episode, seed=0) for episode in episodes}
            rows = [
                {"task": t, "replies": [x.reply for x in cut]} for t, cut in cuts.items() if cut
            ]
            with appearing(path) as partial:
                partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def _read(self, name: str) -> list[dict]:
        path = self.folder / f"{name}.csv"
        return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    def _put(self, name: str, point: Point, values: list[dict]) -> None:
        rows = [row for row in self._read(name) if _point(row) != point]
        rows += [asdict(point) | value for value in values]
        with appearing(self.folder / f"{name}.csv") as partial, partial.open("w") as file:
            writer = csv.DictWriter(file, rows[-1], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def _point(row: dict) -> Point:
    return Point(row["arm"], int(row["seed"]), int(row["iteration"]))


def _with_interval(values: list[float]) -> str:
    low, high = bootstrap(values)
    return f"{100 * fmean(values):.1f} ({low:.1f} to {high:.1f})"
