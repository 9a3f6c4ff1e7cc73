import tomllib
from pathlib import Path

import pytest

from agent_r import Progress

PROJECT = Path(__file__).parents[1]


@pytest.fixture
def plan(tiny_model, monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    plan = tomllib.loads((PROJECT / "studies/textcraft/study.toml").read_text())
    plan["iterations"] = 1
    plan["shared"] |= {
        "tasks": "117",
        "model": {"name": tiny_model, "cache_gb": 0.2},
        "warm_start": {"demonstrations": "solver", "tasks": "117", "epochs": 150},
        "search": {"depth": 4, "expansions": 6, "width": 16, "min_p": 0},
        "train": {"learning_rate": 1e-2, "epochs": 1},
        "promote": {"tasks": "36"},
        "eval": {"tasks": "36", "max_steps": 3},
    }
    plan["critics"] |= {"models": [tiny_model], "max_tokens": 4}
    return plan


@pytest.mark.slow
def test_every_arm_is_measured_once(plan, tiny_model, tmp_path):
    from studies.textcraft import tables
    from studies.textcraft.__main__ import carry_on
    from studies.textcraft.arms import Arms
    from studies.textcraft.records import Records

    records = Records(tmp_path)
    carry_on(Arms(plan, tmp_path / "runs", Progress()), records, "0,140")
    rows = (tmp_path / "results.csv").read_text().splitlines()
    assert rows[0] == "arm,seed,iteration,task,reward"
    assert len(rows) == len(set(rows)) == 1 + 2 * (1 + 3 * 2 + 1 + 3)
    assert list(tmp_path.glob("runs/default-0/checkpoints/iteration-1-*"))
    assert "| more-demos | 1 | 0 |" in tables.scores(records)
    assert f"| {tiny_model} | 0 of " in tables.critics(records)
    assert "| good-only | 1 | 2 | 0.0 (0.0 to 0.0) | 0.0 (" in tables.differences(records)
    tables.plot(records, tmp_path / "scores.svg")
    assert "more-demos" in (tmp_path / "scores.svg").read_text()

    carry_on(Arms(plan, tmp_path / "elsewhere", Progress()), records, "0,140")
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.slow
def test_a_run_that_has_gone_another_way_replaces_the_recorded_one(plan, tmp_path):
    from studies.textcraft.__main__ import carry_on
    from studies.textcraft.arms import Arms
    from studies.textcraft.records import Records

    plan["arms"]["default"]["seeds"] = [0]
    records = Records(tmp_path)

    def go_on(iterations, tasks):
        arms = Arms(plan | {"iterations": iterations}, tmp_path / "runs", Progress())
        carry_on(arms, records, tasks, ["default"])
        return [row["task"] for row in records.read("results") if row["arm"] == "default"]

    assert go_on(1, "0") == ["0"]
    assert go_on(2, "0,140") == ["0", "0", "140"]
    tokens, measures = records.read("measures")[1]["generated_tokens"], tmp_path / "measures.csv"
    measures.write_text(measures.read_text().replace(f",{tokens},", ",1,", 1))
    assert go_on(3, "0") == ["0", "0", "0"]
    assert records.read("measures")[1]["generated_tokens"] == tokens
