"""A server that the run starts and stops."""

import signal

import psutil
import pytest
from support import engines
from support.doors import Doors
from support.doors_run import settings as doors_settings

from agent_r import AgentRError, Progress, Run
from agent_r.core.tasks import Task
from agent_r.models.server_settings import PRESETS, ServerSettings
from agent_r.models.weights import identity_of
from agent_r.runs.folder import RunFolder


def managed(model, *habit, **changes):
    settings = {"model.name": model, "server.command": engines.command(*habit), "tasks": 40}
    return settings | {"play.max_tokens": 40, "search.depth": 3} | changes


def test_it_serves_the_named_weights_on_loopback_and_is_stopped(tiny_model, tmp_path):
    run = Run(tmp_path / "run", managed(tiny_model, "usual", starts := tmp_path / "starts"))
    assert run.collect().trees == 1
    run.collect()  # with nothing to do, nothing is started
    [start] = engines.starts_in(starts)
    assert (start["model"], start["host"]) == (tiny_model, "127.0.0.1")
    assert not psutil.pid_exists(start["pid"])
    tree = RunFolder(run.path).iteration(1).tree(Task("textcraft", 40))
    assert tree.checkpoint == identity_of(tiny_model)


@pytest.mark.parametrize(
    ("habit", "message"),
    [
        ("fails", r"did not start \(exit status 1\).*<key>\nCUDA out of memory"),
        ("dies", r"stopped \(exit status 7\).*<key>\nCUDA error: an illegal memory access"),
        ("other weights", "yet it serves 'another'"),
        ("never ready", "not ready in server.start_timeout"),
    ],
)
def test_a_server_that_fails_is_explained(habit, message, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    patience = {"server.start_timeout": 0.5} if habit == "never ready" else {}
    settings = managed(
        tiny_model, habit, starts := tmp_path / "starts", tasks="train:4", **patience
    )
    with pytest.raises(AgentRError, match=f"(?s){message}") as raised:
        Run(tmp_path / "run", settings).collect()
    assert "very-secret" not in str(raised.value)
    assert not any(psutil.pid_exists(start["pid"]) for start in engines.starts_in(starts))


def test_a_strangers_command_is_not_run(tiny_model, tmp_path, monkeypatch):
    settings = managed(tiny_model, "usual", starts := tmp_path / "starts")
    Run(tmp_path / "run", settings).collect()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "my-state"))
    with pytest.raises(AgentRError, match="not named for this folder"):
        Run(tmp_path / "run", {"tasks": 41}).collect()
    assert len(engines.starts_in(starts)) == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_keeps_to_loopback_and_a_value_to_one_word(preset):
    settings = ServerSettings(command=f"{preset} --host 0.0.0.0 --config '{{\"a\": 1}}'")
    words = settings.arguments(model="my {port} model; ls", port=1, device="cpu", dtype="auto")
    assert words[-6:] == ["--config", '{"a": 1}', "--host", "127.0.0.1", "--port", "1"]
    assert "my {port} model; ls" in words
    assert ServerSettings(command=preset).is_plain_preset and not settings.is_plain_preset


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"server.command": "ollama"}, "begin with one of vllm"),
        ({"server.command": "serve {model} --port {port}"}, "{host}"),
        ({"server.command": "vllm --api-key sk-very-secret"}, "put the key in the environment"),
        ({"server.command": "vllm 'unclosed"}, "No closing quotation"),
        ({"server.command": "vllm", "model.name": "--trust-remote-code"}, "is no model"),
        ({"server.command": "vllm", "model.base_url": "http://127.0.0.1:1/v1"}, "Unset one"),
        ({"server.adapters": True}, "for a server at --base-url"),
    ],
)
def test_wrong_settings_get_one_message(settings, message, tmp_path):
    with pytest.raises(AgentRError, match=message) as raised:
        Run(tmp_path, settings).collect()
    assert "very-secret" not in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_does_not_outlive_the_command(ending, tiny_model, tmp_path):
    assert engines.end_a_command(tmp_path, tiny_model, ending, 1)[1] == []


class Serving(Progress):
    """What `transformers serve` is running on as each stage begins."""

    def __init__(self):
        self.at = {}

    def begin(self, stage, total):
        self.at[stage] = self.now()

    @staticmethod
    def now():
        commands = [child.cmdline() for child in psutil.Process().children()]
        return [words[words.index("serve") + 1] for words in commands if "serve" in words]


@pytest.mark.slow
def test_the_whole_loop_with_transformers_serve(tiny_model, tmp_path):
    settings = doors_settings(tiny_model) | {"server.command": "transformers"}
    settings |= {"model.device": "cpu", "tasks": "train:6", "search.expansions": 4}
    summary = Run(tmp_path, settings, envs=[Doors()], progress=(serving := Serving())).loop()
    first, second = summary.iterations
    assert first.promoted and first.collection.solved and first.revision.examples
    assert summary.final.errors == summary.start.errors == 0
    start, promoted = (
        str(tmp_path / "checkpoints" / n) for n in (summary.warm_start, first.checkpoint)
    )
    assert serving.at["Iteration 1: search"] == [start]
    assert serving.at["Iteration 1: train"] == serving.now() == []
    assert serving.at["Iteration 2: search"] == [promoted]
    iteration = RunFolder(tmp_path).iteration(second.number)
    searchers = {iteration.tree(task).checkpoint for task in iteration.tasks("trees")}
    assert searchers == {identity_of(promoted)}
