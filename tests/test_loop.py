import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.doors import Doors
from support.doors_run import settings

from agent_r import AgentRError, Run
from agent_r.core.tasks import Task
from agent_r.models.weights import identity_of
from agent_r.runs.folder import RunFolder


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("run"), settings(tiny_model), envs=[Doors()])
    return run, run.loop()


def searchers(run, number):
    iteration = RunFolder(run.path).iteration(number)
    return {iteration.tree(task).checkpoint for task in iteration.tasks("trees")}


def weights(run, name):
    return identity_of(str(run.path / "checkpoints" / name))


def test_the_promoted_weights_search_next(finished):
    run, summary = finished
    first, second = summary.iterations
    assert first.promoted
    assert searchers(run, 1) == {weights(run, summary.warm_start)}
    assert searchers(run, 2) == {weights(run, first.checkpoint)} != searchers(run, 1)
    assert Path(summary.checkpoint).name == second.checkpoint
    stored = json.loads((run.path / "summary.json").read_text())
    assert stored["start"]["score"] == summary.start.score
    assert stored["final"]["episodes"] == 4


def test_a_checkpoint_records_its_lineage(finished):
    run, summary = finished
    first, second = summary.iterations
    lineage = RunFolder(run.path).lineage(second.checkpoint)
    assert (lineage.parent, lineage.parent_identity) == (
        first.checkpoint,
        weights(run, first.checkpoint),
    )
    assert lineage.settings["learning_rate"] == 5e-3
    assert lineage.data["demonstration"] == 5
    assert lineage.data["revision"] > 0
    assert {example.key for example in run.examples()} <= set(lineage.example_ids)


def test_a_rejected_checkpoint_stays_on_record_and_the_incumbent_goes_on(tiny_model, tmp_path):
    run = Run(tmp_path, settings(tiny_model) | {"promote.margin": 100}, envs=[Doors()])
    summary = run.loop()
    first, second = summary.iterations
    assert not first.promoted
    assert searchers(run, 2) == searchers(run, 1)
    assert (summary.gain, summary.final) == (None, summary.start)
    lineages = [RunFolder(run.path).lineage(each.checkpoint) for each in (first, second)]
    assert set(lineages[0].example_ids) < set(lineages[1].example_ids)


def test_a_finished_run_repeats_nothing_and_can_be_extended(finished):
    run, summary = finished
    files = {path: path.stat().st_mtime_ns for path in run.path.glob("*/**/*.*")}
    assert Run(run.path, envs=[Doors()]).loop() == summary
    assert files == {path: path.stat().st_mtime_ns for path in run.path.glob("*/**/*.*")}
    copy = run.path.with_name("extended")
    subprocess.run(["cp", "-r", run.path, copy], check=True)
    assert Run(copy, {"iterations": 3}, envs=[Doors()]).loop().iterations[:2] == summary.iterations
    assert searchers(Run(copy, envs=[Doors()]), 3) == {
        weights(run, summary.iterations[1].checkpoint)
    }


@pytest.mark.parametrize("each", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_kill_9_in_every_stage_changes_no_example(each, finished, tiny_model, tmp_path):
    (graves := tmp_path / "graves").touch()
    command = [sys.executable, "-m", "support.doors_run", tmp_path / "run", tiny_model, graves]
    statuses = json.loads(subprocess.check_output([*command, str(each)], cwd=Path(__file__).parent))
    assert len(statuses) > 6.25 * each  # 50 for the long test
    assert statuses == [-9] * len(stages := graves.read_text().splitlines()) + [0]
    for stage in (
        "Warm start",
        "Score at",
        "2: search",
        "2: revise",
        "2: train",
        "2: validate",
        "Final",
    ):
        assert any(stage in name for name in stages)
    run, summary = finished
    resumed = Run(tmp_path / "run", envs=[Doors()])
    assert list(resumed.examples()) == list(run.examples())
    assert resumed.loop().final == summary.final


def test_with_no_success_nothing_is_trained_and_no_gain_is_reported(tiny_model, tmp_path, cli):
    config = tmp_path / "run.toml"
    config.write_text(
        "play.max_tokens = 4\nsearch.expansions = 2\neval = {tasks = '0', max_steps = 2}"
    )
    command = ["run", config, "--model", tiny_model, "--tasks", "40", "--out", "run"]
    assert "Search won no task. Try" in cli(*command, fails=True)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["gain"], summary["iterations"][0]["checkpoint"]) == (None, None)
    assert not (tmp_path / "run" / "checkpoints").exists()
    assert "no example to train on" in cli("train", "run", fails=True)


def test_train_with_out_tries_other_settings_on_the_same_examples(finished, tmp_path):
    run, summary = finished
    with pytest.raises(AgentRError, match=r"train\.epochs"):
        Run(run.path, {"train.epochs": 1}, envs=[Doors()]).train()
    lineage = Run(run.path, {"train.epochs": 1}, envs=[Doors()]).train(tmp_path / "new").lineage
    original = RunFolder(run.path).lineage(summary.iterations[1].checkpoint)
    assert (lineage.data_hash, lineage.parent) == (original.data_hash, original.parent)
    assert len(lineage.training.losses) < len(original.training.losses)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"tasks": "0,3"}, "doors task 3 is a test task"),
        ({"promote.tasks": "test"}, "never used for promotion"),
        ({"promote.tasks": "train"}, "also trained on"),
        ({"warm_start.tasks": "0-1"}, "doors task 1 is a validation task"),
        ({"warm_start.tasks": "3"}, "doors task 3 is a test task"),
    ],
)
def test_held_out_tasks_steer_nothing(changes, complaint, tiny_model, tmp_path):
    with pytest.raises(AgentRError, match=complaint):
        Run(tmp_path, settings(tiny_model) | changes, envs=[Doors()]).loop()
    assert RunFolder(tmp_path).stored_work() == []


def test_a_warm_start_from_a_file_replays_it(tiny_model, tmp_path):
    file = tmp_path / "shown.jsonl"
    given = settings(tiny_model) | {"warm_start.demonstrations": file, "tasks": 0}
    file.write_text('\n{"task": 0, "replies": ["open red", "open blue"]}')
    with pytest.raises(AgentRError, match=r"shown\.jsonl, line 2.*locked"):
        Run(tmp_path / "run", given, envs=[Doors()]).collect()
    file.write_text('{"task": 0, "replies": ["open red", "open blue", "open green"]}')
    assert Run(tmp_path / "run", given, envs=[Doors()]).collect().solved == 1
    (shown,) = RunFolder(tmp_path / "run").iteration(0).examples_of(Task("doors", 0))
    assert [turn.loss for turn in shown.turns] == [True, False, True]


def test_long_demonstrations_can_be_left_out(tiny_model, tmp_path):
    shown = {"demonstrations": "solver", "tasks": "117,246", "epochs": 1}
    with pytest.raises(AgentRError, match="leaves no demonstration"):
        Run(
            tmp_path, {"model.name": tiny_model, "warm_start": shown | {"max_steps": 1}}
        ).warm_start()
    with pytest.raises(AgentRError, match="task 246 is a validation task"):
        Run(tmp_path, {"warm_start.max_steps": 12}).warm_start()
    trained = Run(tmp_path, {"warm_start.max_steps": 2}).warm_start()
    assert trained.lineage.data == {"demonstration": 1}
