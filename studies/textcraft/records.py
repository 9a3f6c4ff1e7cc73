"""What is measured at each point, kept in CSV files so that any machine can carry on."""

import csv
import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from agent_r import Run
from agent_r.core.tasks import select_tasks
from agent_r.envs.textcraft import TextCraft
from agent_r.evaluate.episodes import PlayedEpisode, cut_failure
from agent_r.evaluate.scores import bootstrap
from agent_r.revise.agreement import Agreement
from agent_r.runs.files import appearing
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import BASE
from agent_r.stages.evaluation import stored_episodes
from studies.textcraft.arms import Point, Reached

_DEPTHS = (1, 2, 3, 4)
_COSTS = ("generated_tokens", "updates", "minutes")


@dataclass(frozen=True)
class Records:
    """A row of `results.csv` is an episode, of `measures.csv` a point, of `critics.csv` a step."""

    folder: Path

    def has(self, point: Point) -> bool:
        return any(_point(row) == point for row in self._read("measures"))

    def measure(self, point: Point, reached: Reached, player: Run) -> None:
        score, tasks = player.evaluate(), select_tasks([TextCraft()], player.settings.eval.tasks)
        stored = stored_episodes(RunFolder(player.path).episodes(BASE))
        episodes = [stored[task] for task in tasks]
        continued = player.evaluate(prefixes=self._frozen_failures(episodes))
        measures = {
            "loop_rate": round(score.loop_rate, 4),
            "revision_test": round(continued.score, 2),
            **{name: getattr(reached, name) for name in _COSTS},
        }
        rewards = [{"task": episode.task, "reward": episode.reward} for episode in episodes]
        self._put("results", asdict(point), rewards)
        self._put("measures", asdict(point), [measures])

    def has_verdicts(self, critic: str) -> bool:
        return any(row["critic"] == critic for row in self._read("critics"))

    def put_verdicts(self, critic: str, verdicts: list[dict]) -> None:
        self._put("critics", {"critic": critic}, verdicts)

    def critics_table(self) -> str:
        verdicts = defaultdict(list)
        for row in self._read("critics"):
            verdicts[row["critic"]].append((row["wrong"] == "True", row["label"]))
        lines = []
        for critic, judged in verdicts.items():
            found, labels = Agreement.of(judged), [label for _, label in judged]
            lines.append(
                [
                    critic,
                    f"{found.wrong_blamed} of {found.wrong}",
                    f"{found.sound_blamed} of {found.sound}",
                    str(labels.count("unreadable")),
                    f"{found.rate:.2f}",
                ]
            )
        heads = ["critic", "wrong steps blamed", "sound steps blamed", "unreadable", "agreement"]
        return _markdown(heads, lines)

    def table(self) -> str:
        """Markdown. Seeds are averaged within a task, and intervals are over tasks."""
        rewards = defaultdict(lambda: defaultdict(list))
        measures = defaultdict(list)
        for row in self._read("results"):
            rewards[row["arm"], row["iteration"]][int(row["task"])].append(float(row["reward"]))
        for row in self._read("measures"):
            measures[row["arm"], row["iteration"]].append(row)
        names, lines = ("loop_rate", "revision_test", *_COSTS), []
        heads = ["arm", "iteration", "seeds", "score", "over start"]
        depth_of, start = TextCraft().depth, rewards["start", "0"]
        for key, rows in sorted(measures.items()):
            means = {task: fmean(seeds) for task, seeds in rewards[key].items()}
            gains = [mean - start[task][0] for task, mean in means.items()]
            by_depth = [[means[t] for t in means if depth_of(t) == depth] for depth in _DEPTHS]
            cells = [*key, str(len(rows)), _with_interval([*means.values()]), _with_interval(gains)]
            cells += [f"{100 * fmean(part):.0f}" if part else "-" for part in by_depth]
            lines.append(cells + [f"{fmean(float(row[n]) for row in rows):g}" for n in names])
        return _markdown([*heads, *(f"depth {depth}" for depth in _DEPTHS), *names], lines)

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

    def _put(self, name: str, key: dict, values: list[dict]) -> None:
        """In place of any rows that hold `key`."""
        rows = [row for row in self._read(name) if any(row[k] != str(v) for k, v in key.items())]
        rows += [key | value for value in values]
        self.folder.mkdir(parents=True, exist_ok=True)
        with appearing(self.folder / f"{name}.csv") as partial, partial.open("w") as file:
            writer = csv.DictWriter(file, rows[-1], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def _point(row: dict) -> Point:
    return Point(row["arm"], int(row["seed"]), int(row["iteration"]))


def _markdown(heads: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, ["---"] * len(heads), *lines])


def _with_interval(values: list[float]) -> str:
    low, high = bootstrap(values)
    return f"{100 * fmean(values):.1f} ({low:.1f} to {high:.1f})"
