"""The study's records as Markdown tables and a plot.

Seeds are averaged within a task, and intervals are a bootstrap over tasks.
"""

from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean

from agent_r.envs.textcraft import TextCraft
from agent_r.evaluate.scores import bootstrap
from agent_r.revise.agreement import Agreement
from studies.textcraft.records import COSTS, Records

_DEPTHS = (1, 2, 3, 4)
_START = ("start", 0)

Stage = tuple[str, int]
"""An arm and an iteration."""


def scores(records: Records) -> str:
    played, continued = _rewards(records, "results"), _rewards(records, "revisions")
    measures = defaultdict(list)
    for row in sorted(records.read("measures"), key=lambda row: int(row["seed"])):
        measures[row["arm"], int(row["iteration"])].append(row)
    depth_of, refused, lines = TextCraft().depth, records.failures_with_a_refusal(), []
    for stage, rows in sorted(measures.items(), key=lambda item: (item[0] != _START, item[0])):
        rewards = played[stage]
        by_seed = (_rewards(records, "results", {row["seed"]})[stage] for row in rows)
        won = [sum(rewards[t] for t in rewards if depth_of(t) == depth) for depth in _DEPTHS]
        lines.append(
            [
                *stage,
                ", ".join(f"{100 * fmean(each.values()):.0f}" for each in by_seed),
                _with_interval([*rewards.values()]),
                _difference(rewards, played[_START]),
                " / ".join(f"{count:g}" for count in won),
                f"{100 * fmean(continued[stage].values()):.1f}",
                f"{sum(continued[stage][task] for task in refused):g} of {len(refused)}",
                f"{fmean(float(row['loop_rate']) for row in rows):.0%}",
                *(f"{fmean(float(row[name]) for row in rows):,.0f}" for name in COSTS),
            ]
        )
    heads = ["arm", "iteration", "by seed", "score", "over `start`", "won, by depth"]
    heads += ["revision test", "won after a refusal", "loop rate"]
    heads += [name.replace("_", " ") for name in COSTS]
    return _markdown(heads, lines)


def differences(records: Records) -> str:
    """`default` less each other arm, on the seeds that both have."""
    seeds = defaultdict(set)
    for row in records.read("measures"):
        seeds[row["arm"], int(row["iteration"])].add(row["seed"])
    lines = []
    for stage in sorted(seeds):
        ours = ("default", stage[1])
        if stage != ours and (shared := seeds[stage] & seeds.get(ours, set())):
            both = [_rewards(records, name, shared) for name in ("results", "revisions")]
            lines.append([*stage, len(shared), *(_difference(r[ours], r[stage]) for r in both)])
    return _markdown(["`default` less", "iteration", "seeds", "score", "revision test"], lines)


def critics(records: Records) -> str:
    verdicts = defaultdict(list)
    for row in records.read("critics"):
        verdicts[row["critic"]].append((row["wrong"] == "True", row["label"]))
    lines = []
    for critic, judged in verdicts.items():
        found, labels = Agreement.of(judged), [label for _, label in judged]
        lines.append(
            [
                critic,
                f"{found.wrong_blamed} of {found.wrong}",
                f"{found.sound_blamed} of {found.sound}",
                labels.count("unreadable"),
                f"{found.rate:.2f}",
            ]
        )
    heads = ["critic", "wrong steps blamed", "sound steps blamed", "unreadable", "agreement"]
    return _markdown(heads, lines)


def plot(records: Records, to: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    titles = {"results": "Score", "revisions": "Revision test"}
    measured = records.read("measures")
    arms = [*dict.fromkeys(row["arm"] for row in measured if row["arm"] != "start")]
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        start = _rewards(records, name)[_START]
        for arm, seed in product(arms, sorted({row["seed"] for row in measured})):
            played = _rewards(records, name, {seed})
            line = {0: start} | {n: by for (of, n), by in sorted(played.items()) if of == arm}
            if len(line) > 1:
                means = [100 * fmean(rewards.values()) for rewards in line.values()]
                style = f"C{arms.index(arm)}" + ("o-" if seed == "0" else "s--")
                axes.plot([*line], means, style, label=f"{arm}, seed {seed}")
        axes.set(title=title, xlabel="iteration")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set_ylim(bottom=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    # The same records then give the same file.
    with rc_context({"svg.hashsalt": "study", "svg.fonttype": "none"}):
        figure.savefig(to, metadata={"Date": None})


def _rewards(
    records: Records, name: str, seeds: set[str] | None = None
) -> dict[Stage, dict[int, float]]:
    found = defaultdict(lambda: defaultdict(list))
    for row in records.read(name):
        if not seeds or row["seed"] in seeds:
            found[row["arm"], int(row["iteration"])][int(row["task"])].append(float(row["reward"]))
    return {stage: {task: fmean(by[task]) for task in by} for stage, by in found.items()}


def _difference(first: dict[int, float], second: dict[int, float]) -> str:
    return _with_interval([first[task] - second[task] for task in first])


def _with_interval(values: list[float]) -> str:
    low, high = bootstrap(values)
    return f"{100 * fmean(values):.1f} ({low:.1f} to {high:.1f})"


def _markdown(heads: list[str], lines: list[list]) -> str:
    rows = [heads, ["---"] * len(heads), *lines]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
