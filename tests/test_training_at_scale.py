"""Several processes, interruptions, outside trainers, trackers and pruning."""

import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file
from support.doors import Doors
from support.doors_run import settings as loop_settings
from support.players import Scripted
from support.tiny import make_network, save_model

from agent_r import AgentRError, Progress, Run
from agent_r.runs.folder import RunFolder
from agent_r.stages.pruning import prune_checkpoints
from agent_r.train.encoding import Row
from agent_r.train.packing import divide
from agent_r.train.settings import TrainSettings

ALWAYS = {"train.save_minutes": 1e-9}
# Packs of every size, trunks, and updates in which one process has more passes than the other.
UNEVEN = {"batch_tokens": 1500, "pack_tokens": 600, "learning_rate": 1e-3, "precision": "float32"}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    given = {
        "tasks": "train:5",
        "env_options.textcraft": {"max_depth": 1, "instructions": "Craft."},
        "revise": {"critic": "value", "max_revisions": 3, "max_good": 1},
    }
    run = Run(tmp_path_factory.mktemp("examples"), given, model=Scripted())
    run.collect()
    run.revise()
    return run.path


@pytest.fixture
def prepared(examples, tiny_model, tmp_path):
    """Makes a new run that is ready to train."""

    def make(name="run", **train):
        shutil.copytree(examples, tmp_path / name)
        return Run(tmp_path / name, {"train": {"base": tiny_model, **UNEVEN, **train}})

    return make


def weights(checkpoint):
    return load_file(Path(checkpoint) / "model.safetensors")


def distance(first, second):
    return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm().item()


def assert_same_training(found, expected, start, tolerance=1e-3):
    assert found.lineage.training.losses == pytest.approx(
        expected.lineage.training.losses, rel=tolerance / 10
    )
    moved = distance(weights(expected.checkpoint), weights(start))
    assert distance(weights(found.checkpoint), weights(expected.checkpoint)) < tolerance * moved


class Interrupter(Progress):
    def __init__(self, at=2.0):
        self.left, self.notes = at, []

    def advance(self, amount):
        self.left -= amount
        if self.left <= 0:
            raise AgentRError("interrupted")

    def note(self, message):
        self.notes.append(message)


def interrupt(run, at=0.35):
    given = {"train": run.settings.train.model_dump()} | ALWAYS
    with pytest.raises(AgentRError, match="interrupted"):
        Run(run.path, given, progress=Interrupter(at)).train()
    (point,) = run.path.glob("checkpoints/.unfinished/*/[0-9]*")
    return point


def test_rows_are_divided_by_the_work_that_they_add():
    rows = [Row((0,) * 100 + (each,) * 10) for each in range(10)] + [Row((1,) * 200)]
    assert [len(share) for share in divide(rows, 2)] == [10, 1]
    assert sorted(map(len, divide(rows[:1], 3))) == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_training_goes_on_from_the_middle_of_an_epoch(lora_rank, prepared, tmp_path):
    base = save_model(
        tmp_path / "model", attention_dropout=0.2, architecture="mistral", sliding_window=64
    )
    whole = prepared("whole", base=base, lora_rank=lora_rank).train()
    point = interrupt(run := prepared(base=base, lora_rank=lora_rank))
    assert 0 < int(point.name) < len(whole.lineage.training.losses) / 2
    assert {path.suffix for path in point.iterdir()} == {".safetensors", ".json"}

    resumed = Run(run.path, progress=(progress := Interrupter())).train()
    assert progress.notes == [f"Training goes on after update {point.name}."]
    assert distance(weights(resumed.checkpoint), weights(whole.checkpoint)) == 0
    assert not (run.path / "checkpoints/.unfinished").exists()


def test_a_save_point_is_not_used_when_damaged_or_under_other_settings(prepared):
    point = interrupt(run := prepared())
    next(point.glob("*.safetensors")).write_bytes(b"torn")
    with pytest.raises(AgentRError, match="is damaged"):
        Run(run.path).train()
    Run(run.path, {"train.epochs": 1}, progress=(progress := Interrupter())).train()
    assert not progress.notes


# As gloo's threads now and then do.
ABORT_AT_SHUTDOWN = "import atexit, os\nif 'RANK' in os.environ: atexit.register(os.abort)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({}, {}),
        ({"sharded": True}, {"tie_word_embeddings": True}),
        ({"sharded": True, "lora_rank": 3, "activation_checkpointing": True}, {}),
    ],
)
def test_two_processes_give_the_weights_of_one(options, changes, prepared, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ABORT_AT_SHUTDOWN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    base = save_model(tmp_path / "model", **changes)
    one = prepared("one", base=base, **options | {"sharded": False}).train()
    assert_same_training(prepared("two", base=base, processes=2, **options).train(), one, base)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def living(processes):
    return [each for each in psutil.wait_procs(processes, 0)[1] if each.status() != "zombie"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_its_run_or_listens_beyond_loopback(stop, prepared, monkeypatch):
    run = prepared(processes=2, save_minutes=1e-9, epochs=500)
    monkeypatch.setenv("TMPDIR", str(run.path.parent))
    train = run.settings.train.model_dump(exclude_defaults=True)
    assignments = [f"--set=train.{key}={json.dumps(value)}" for key, value in train.items()]
    command = [sys.executable, "-m", "agent_r", "train", run.path, *assignments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: process.poll() or any(run.path.glob("checkpoints/.unf*/*/[0-9]*")))
            children = psutil.Process(process.pid).children(recursive=True)
            hosts = {link.laddr.ip for child in children for link in child.net_connections()}
        finally:
            process.send_signal(stop)
        printed = process.stderr.read()
    wait_for(lambda: not living(children), seconds=30)
    assert len(children) >= 3
    assert hosts == {"127.0.0.1"}
    assert ("again to resume" in printed) == (stop == signal.SIGINT)
    assert "Traceback" not in printed


@pytest.mark.slow
def test_a_save_point_passes_between_one_process_and_shards(prepared, tiny_model):
    whole = prepared("whole", epochs=6).train()
    first = int(interrupt(run := prepared(epochs=6), at=0.1).name)
    sharded = Run(run.path, {"train": {"processes": 2, "sharded": True}})
    assert int(interrupt(sharded, at=0.3).name) > first
    alone = Run(run.path, {"train": {"processes": 1, "sharded": False}})
    assert_same_training(alone.train(), whole, tiny_model)


@pytest.mark.slow
def test_a_failure_in_a_launched_process_is_reported_with_its_cause(prepared):
    run = prepared(processes=2)
    given = {"train": run.settings.train.model_dump(), "model.context_tokens": 520}
    with pytest.raises(AgentRError, match=r"^There is no token to train on"):
        Run(run.path, given).train()


@pytest.mark.slow
@pytest.mark.parametrize("lora", [[], ["lora"]])
def test_trl_trains_as_an_outside_command(lora, prepared, tiny_model):
    script = Path(__file__).parent / "support/outside_trainer.py"
    command = [sys.executable, str(script), "{data}", "{model}", "{output}", *lora]
    run = prepared("a $run; {seed}", command=command, command_format="trl")
    checkpoint = Path(run.train().checkpoint)
    assert 0 < distance(weights(checkpoint), weights(tiny_model)) < 50
    assert (checkpoint / "adapter").exists() == bool(lora)
    assert not [path for path in run.path.rglob("*") if path.suffix in (".bin", ".pt", ".pth")]


@pytest.mark.slow
def test_an_outside_trainer_closes_the_loop(prepared, tmp_path):
    made = save_model(tmp_path / "made", initializer_range=0.1)
    copy = (
        "import shutil, sys; shutil.copytree(*sys.argv[1:3], dirs_exist_ok=True); print(sys.argv)"
    )
    command = [sys.executable, "-c", copy, made, "{output}", "--in={data}", "{epochs} {other}"]
    given = loop_settings(save_model(tmp_path / "base")) | {"iterations": 1, "warm_start": {}}
    given |= {"train": {"command": command, "base": str(tmp_path / "base")}, "model.name": ""}
    player = Scripted(lambda messages, rng: f"open {rng.choice(messages[1].content.split())}")
    summary = Run(tmp_path / "run", given, envs=[Doors()], model=player).loop()
    assert distance(weights(summary.checkpoint), weights(made)) == 0
    assert "data.jsonl', '2 {other}']" in next(tmp_path.glob("run/logs/*.log")).read_text()


def test_an_outside_trainers_failures_are_explained(prepared, tmp_path):
    def train(name, code):
        prepared(name, command=[sys.executable, "-c", code, "{output}", "{data}"]).train()

    with pytest.raises(AgentRError, match=r"status 1(.|\n)*out of cheese"):
        train("fails", "exit('out of cheese')")
    with pytest.raises(AgentRError, match="saved no model"):
        train("idles", "pass")
    (network := make_network()).save_pretrained(
        tmp_path / "half", state_dict=dict([*network.state_dict().items()][:5])
    )
    with pytest.raises(AgentRError, match=r"lacks \d+ weights"):
        copy = f"shutil.copytree({str(tmp_path / 'half')!r}, sys.argv[1], dirs_exist_ok=True)"
        train("halves", f"import shutil, sys; {copy}")
    assert not any(tmp_path.glob("*/checkpoints/[!.]*"))


@pytest.mark.parametrize(
    "train",
    [
        {"command": "touch {data} {output}"},
        {"launch": "--quiet", "processes": 2},
        {"trackers": "wandb"},
    ],
)
def test_a_copied_folder_starts_nothing_until_it_is_named(train, prepared, tmp_path):
    with RunFolder((run := prepared(**train)).path).writing(run.settings):
        pass
    with pytest.raises(AgentRError, match=f"name it: --set train.{next(iter(train))}="):
        Run(run.path).train()


@pytest.mark.parametrize(
    ("train", "complaint"),
    [
        ({"sharded": True}, "processes above 1"),
        ({"processes": 2, "launch": "--num_machines 2"}, "cannot take --num_machines"),
        ({"command": "sft {data}"}, "must hold"),
        ({"command": "sft {data} {output}", "chat_data": "chat.json"}, "unset train.chat_data"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(train, complaint):
    with pytest.raises(ValueError, match=complaint):
        TrainSettings(**train)


def test_trackers_get_every_update(prepared, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    sent = []
    client = SimpleNamespace(log=lambda row, step: sent.append((step, row["loss"])), finish=list)
    wandb = SimpleNamespace(init=lambda **_: client, __spec__=object())
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    lineage = (run := prepared(trackers="tensorboard wandb", epochs=1)).train().lineage
    assert sent == list(enumerate(lineage.training.losses, 1))
    board = events.EventAccumulator(str(run.path / "logs/tensorboard" / lineage.name)).Reload()
    assert [each.value for each in board.Scalars("loss")] == pytest.approx(lineage.training.losses)


@pytest.mark.slow
def test_pruning_takes_only_superseded_weights(tiny_model, tmp_path):
    given = loop_settings(tiny_model) | {"iterations": 1}
    summary = Run(tmp_path / "run", given, envs=[Doors()]).loop()
    folder, (first,) = RunFolder(tmp_path / "run"), summary.iterations
    incumbent = first.checkpoint
    for number, promoted in enumerate([False, True, False, True, False, False], 2):
        shutil.copytree(folder.checkpoint(first.checkpoint), folder.checkpoint(f"c{number}"))
        shutil.copytree(folder.iteration(1).path, folder.iteration(number).path)
        changes = {"searched_with": incumbent, "checkpoint": f"c{number}", "promoted": promoted}
        folder.iteration(number).record(decision := replace(first, number=number, **changes))
        incumbent = decision.incumbent
    shutil.copytree(folder.checkpoint("c2"), folder.checkpoint("unjudged"))
    folder.checkpoint("c2").rename(tmp_path / "elsewhere")
    folder.checkpoint("c2").symlink_to(tmp_path / "elsewhere")

    assert prune_checkpoints(folder, keep=4) == []
    assert prune_checkpoints(folder, keep=2) == ["c3"]
    assert prune_checkpoints(folder, keep=0) == ["c4", "c6"]
    whole = {path.parent.name for path in folder.path.glob("checkpoints/*/model.safetensors")}
    assert whole == {summary.warm_start, first.checkpoint, "c2", "c5", "c7", "unjudged"}
    assert folder.lineage("c3")
    branch = Run(folder.path, {"train.epochs": 1}, envs=[Doors()]).train(tmp_path / "branch")
    assert branch.lineage.parent == "c5"
