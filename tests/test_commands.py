import json
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import pytest
from support.checks import assert_true_examples, read_jsonl
from support.servers import completion

from agent_r.cli.settings_page import settings_page
from agent_r.cli.text import printable

PROJECT = Path(__file__).parents[1]


def test_collect_revise_export_and_eval_never_import_torch(serve, cli, tmp_path):
    for library in ("torch", "transformers"):
        (tmp_path / f"{library}.py").write_text("raise SystemExit('imported')")
    model = ["--model", "fake", "--base-url", serve().url, "--env", "textcraft"]

    collected = cli("collect", "--out", "run", "--tasks", "40,58,200-203", *model, "--json")
    assert collected["trees"] == 6
    assert min(collected[key] for key in ("solved", "nodes", "model_requests", "env_steps")) > 0
    assert cli("revise", "run", "--json")["kept"]["revision"] > 0
    exported = cli("export", "run", "--format", "messages", "--to", "rows.jsonl", "--json")
    assert_true_examples(rows := read_jsonl(tmp_path / "rows.jsonl"))
    assert exported["rows"] == len(rows)
    score = cli("eval", "--out", "scores", "--tasks", "test:5", *model, "--json")
    assert (score["episodes"], score["errors"], score["score"]) == (5, 0, 100 * score["success"])
    assert "interval" in cli("eval", "--out", "scores")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["collect", "revise", "eval"])
def test_kill_9_repeats_only_the_requests_in_flight(victim, serve, cli, tmp_path):
    def commands(folder, server):
        shared = ["--out", folder, "--model", "fake", "--base-url", server.url, "--json"]
        return {
            "collect": ["collect", "--tasks", "train:12", "--set", "concurrency=3", *shared],
            "revise": ["revise", folder, "--json"],
            "eval": ["eval", "--tasks", "140-145", *shared],
            "export": ["export", folder, "--to", f"{folder}.jsonl"],
        }

    whole, broken = serve(), serve()
    expected = [cli(*command) for command in commands("whole", whole).values()]
    results = []
    for name, command in commands("broken", broken).items():
        if name == victim:
            answers, stalled, over = threading.Semaphore(20), threading.Event(), threading.Event()
            in_flight = []

            def stall(body, answers=answers, stalled=stalled, over=over, in_flight=in_flight):
                if not answers.acquire(blocking=False):
                    in_flight.append(body)
                    stalled.set()
                    over.wait()
                return completion(body)

            broken.answer = stall
            process = subprocess.Popen([sys.executable, "-m", "agent_r", *command], cwd=tmp_path)
            assert stalled.wait(60)
            assert "Another command is writing" in cli(*command, fails=True)
            process.kill()
            process.wait()
            over.set()
            broken.answer = completion
        results.append(cli(*command))

    for outputs in (results, expected):
        del outputs[0]["env_steps"]  # resuming replays the way to where it stopped
    assert results[:3] == expected[:3]
    assert (tmp_path / "broken.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()
    assert len(broken.bodies) == len(whole.bodies) + len(in_flight)


def test_play_prints_a_line_for_the_opening_and_one_for_each_action(cli):
    typed = "get 1 sugar\r\nget 1 honey bottle\ncraft 3 sugar using 1 honey bottle\ninventory\n"
    lines = cli("play", "--env", "textcraft", "--task", 117, "--json", stdin=typed).splitlines()
    opening, refused, _, won = map(json.loads, lines)
    assert opening["observation"].endswith("Goal: craft sugar.")
    assert (refused["observation"], refused["done"]) == ("Could not find sugar", False)
    assert (won["reward"], won["done"]) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("collect --out x --set search.widht=2", "search.widht: unknown setting"),
        ("collect --out x --set search.width=0", "search.width: Input should be greater than 0"),
        ("collect --out x --set width", "section.key=value"),
        ("collect --out x --set env_options.textcraft.depth=1", "textcraft.depth: unknown setting"),
        ("collect --out x --preset best", "Choose from: default, paper, demo"),
        ("collect --out x --env chess", "Unknown environment 'chess'"),
        ("collect --out x --tasks test", "test task"),
        ("collect --out x --tasks 40,900", "no task 900"),
        ("collect --out x --tasks some", "does not name tasks"),
        ("collect --out x", "No model is named"),
        ("collect --out x --model ./missing", "Cannot load the model './missing'"),
        ("run missing.toml --out x", "Cannot read missing.toml"),
        (
            "run --out x --model m --base-url http://127.0.0.1:1/v1",
            "Training needs the model's weights",
        ),
        ("revise x", "not a run folder"),
        ("export x --to y", "not a run folder"),
        ("play --task 544", "no task 544"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message, cli):
    assert message in cli(*arguments.split(), fails=True)


def test_control_characters_cannot_drive_the_terminal():
    assert printable("a\x1b[2Jb\r\n[red]") == "a\\x1b[2Jb\\r\n[red]"


def test_the_settings_page_is_current():
    assert (PROJECT / "docs" / "settings.md").read_text() == settings_page()


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert "agent-r = agent_r.cli.app:main" in next(tmp_path.glob("*/entry_points.txt")).read_text()
    code = "import agent_r; print(agent_r.__file__, agent_r.Run('x', {'preset': 'demo'}).settings)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.startswith(str(tmp_path))
    assert "SmolLM2" in printed


@pytest.mark.parametrize("stage", ["Warm start", "Score"])
def test_ctrl_c_stops_a_busy_stage_and_says_how_to_resume(stage, tiny_model, tmp_path):
    command = [sys.executable, "-m", "agent_r", "run", "--model", tiny_model, "--out", tmp_path]
    if stage == "Warm start":
        command += ["--set", "warm_start.demonstrations=solver", "--set", "warm_start.epochs=2000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith(stage) for line in process.stderr)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    # A shell shows 130 for both. Python ends by the signal if it came during an `exec`.
    assert process.returncode in (130, -signal.SIGINT)
    assert "again to resume" in rest
    assert "Traceback" not in rest


def test_the_example_in_the_python_page_runs(tmp_path):
    page = (PROJECT / "docs" / "python.md").read_text()
    code = page.partition("```python")[2].partition("```")[0]
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "revision" in {row["kind"] for row in read_jsonl(tmp_path / "locks.jsonl")}
