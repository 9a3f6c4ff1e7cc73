"""What `report`, `view` and `compare` say. test_report_page.py looks at the page itself."""

import base64
import csv
import gzip
import html
import http.client
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from urllib.parse import quote, urlsplit

import pytest
from support.players import Scripted
from support.shown_run import CHECKPOINT, ODD_NAME, Ladder, make_run, open_run, rename_oddly

import agent_r
from agent_r import AgentRError, Progress, Run
from agent_r.runs import timings
from agent_r.runs.files import as_json
from agent_r.runs.folder import RunFolder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("shown") / "run")


@pytest.fixture
def run(made, tmp_path):
    return open_run(shutil.copytree(made[0].path, tmp_path / "run"))


def documents(run, **options):
    page = Path(run.report(**options).path).read_text("utf-8")
    found = re.findall(r'data-key="([^"]*)">([^<]*)<', page)
    return {html.unescape(k): json.loads(gzip.decompress(base64.b64decode(v))) for k, v in found}


def get(url, path, host=None, method="GET"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, headers={"Host": host} if host else {})
    with connection.getresponse() as response:
        return response.status, response.read()


def ask(viewer, key):
    status, body = get(viewer.url, f"/data?key={quote(key, safe='')}")
    return json.loads(body) if status == 200 else status


def test_the_overview_agrees_with_what_the_stages_reported(made, run):
    _, decision, scores = made
    overview = documents(run)["overview"]
    test, validation = overview["sets"]
    overall = [each["figures"] for each in test["scores"] if each["env"] is None]
    assert overall == list(map(as_json, scores))
    assert {each["env"] for each in test["scores"]} == {None, "textcraft", Ladder.name}
    assert validation["gain"] == as_json(decision.validation)
    (funnel,) = overview["iterations"]
    assert (funnel["tasks"], funnel["won"]) == (8, decision.collection.solved)
    for name in ("kept", "repaired", "dropped"):
        assert dict(funnel[name]) == getattr(decision.revision, name)
    tokens = dict(overview["tokens"])
    assert tokens["Iteration 1: search"]["prompt_tokens"] == decision.collection.prompt_tokens
    assert tokens["Iteration 1: critic"] == as_json(decision.revision.critic.usage)
    assert [stage for stage, _ in overview["seconds"]][:2] == [
        "Iteration 1: search",
        "Iteration 1: revise",
    ]
    assert overview["training"][0]["losses"][-1][0] == 700


def test_a_revision_is_cut_where_its_tree_says(run):
    tasks = [each for key, each in documents(run).items() if key.startswith("task/")]
    shown = [(each["tree"]["nodes"], e) for each in tasks for e in each["examples"]]
    assert {example["id"] for _, example in shown} == {example.key for example in run.examples()}
    revisions = [(nodes, example) for nodes, example in shown if example["kind"] == "revision"]
    assert any(example["shared"] for _, example in revisions)
    for nodes, example in revisions:
        turns, cut = example["turns"], example["cut"]
        assert turns[cut - 1]["action"] == nodes[example["nodes"]["error"]]["turn"]["action"]
        assert not any(turn["loss"] for turn in turns[:cut])
        assert example["reflection"]
        assert example["reflection"] in next(turn["reply"] for turn in turns if turn["loss"])


def test_a_value_is_the_mean_reward_of_the_finished_paths_below(run):
    inside, iteration = documents(run), RunFolder(run.path).iteration(1)
    for task in iteration.tasks("trees"):
        nodes = iteration.tree(task).nodes
        shown = inside[f"task/1/{task.env}/{task.id}"]["tree"]["nodes"]
        for node, each in zip(nodes, shown, strict=True):
            ends = [end.reward for end in nodes if end.is_end and node in end.path()]
            assert each["value"] == (pytest.approx(fmean(ends)) if ends else None)


def test_the_report_keeps_to_its_limit_and_says_what_it_left_out(run):
    whole, everything = run.report(), documents(run)
    assert not any(whole.left_out.values())
    limit = (whole.bytes - 30_000) / 1e6
    small, inside = run.report(max_mb=limit), documents(run, max_mb=limit)
    assert small.bytes == (run.path / "report.html").stat().st_size <= limit * 1e6
    lost = [each for key, each in everything.items() if key not in inside]
    assert small.left_out == {
        "trees": sum(isinstance(each, dict) for each in lost),
        "examples": sum(len(each["examples"]) for each in lost if isinstance(each, dict)),
        "episodes": sum(len(each) for each in lost if isinstance(each, list)),
    }
    assert ["episodes", small.left_out["episodes"], 72] in inside["notes"]["left_out"]
    assert inside["overview"] == everything["overview"]
    with pytest.raises(AgentRError, match="Raise --max-mb"):
        run.report(max_mb=0.01)


def test_a_report_overwrites_no_work_and_follows_no_link_of_the_folder(run, tmp_path):
    for name in ("run.json", "timings.json", "iterations/1/decision.json", "."):
        with pytest.raises(AgentRError, match="another name"):
            run.report(run.path / name)
    (mine := tmp_path / "mine.txt").write_text("mine")
    (run.path / "report.html").symlink_to(mine)
    assert run.report().path == str(run.path / "report.html")
    assert mine.read_text() == "mine"


def test_the_viewer_answers_as_the_report_does_and_writes_nothing(run):
    inside = documents(run)
    before = {path: path.stat().st_mtime_ns for path in run.path.rglob("*")}
    with run.view() as viewer:
        assert viewer.url.startswith("http://127.0.0.1:")
        assert {key: ask(viewer, key) for key in inside} == inside
        assert get(viewer.url, "/", method="POST")[0] == 501
        with pytest.raises(AgentRError, match="another --port"):
            run.view(urlsplit(viewer.url).port)
    assert before == {path: path.stat().st_mtime_ns for path in run.path.rglob("*")}


def test_the_viewer_answers_only_to_its_own_name(run):
    with run.view() as viewer:
        for path in ("/", "/data?key=overview"):
            assert get(viewer.url, path, host="localhost:9000")[0] == 200
            for host in ("example.test", "127.0.0.1.example.test", "example.test:80@localhost"):
                assert get(viewer.url, path, host=host)[0] == 403


def test_nothing_outside_the_folder_is_read(run, tmp_path):
    outside = shutil.copytree(run.path, tmp_path / "run-outside")
    tree = next(run.path.glob("iterations/1/trees/textcraft/*"))
    examples = run.path / "iterations/1/examples"
    links = [tree, examples, run.path / "episodes/base", run.path / "timings.json"]
    for link in links:
        link.unlink() if link.is_file() else shutil.rmtree(link)
        link.symlink_to(outside / link.relative_to(run.path))
    os.mkfifo(tree.with_name("9999.jsonl"))
    (run.path / "iterations/1x").mkdir()
    (tree.parent.parent / "two\nlines").mkdir()
    tree.with_name("007.jsonl").write_text("stray")

    assert set(run.report().unread) == {
        *(str(link.relative_to(run.path)) for link in links),
        "iterations/1/trees/textcraft/9999.jsonl",
        "iterations/1/trees/two\nlines",
    }
    with run.view() as viewer:
        overview = ask(viewer, "overview")
        assert (overview["iterations"][0]["examples"], overview["seconds"]) == (0, [])
        assert {each["checkpoint"] for each in overview["sets"][0]["scores"]} == {CHECKPOINT}
        around = f"../../../../run-outside/iterations/1/trees/textcraft/{tree.stem}"
        for key in (f"textcraft/{tree.stem}", "textcraft/9999", around, "../1", "a\0b/1"):
            assert ask(viewer, f"task/1/{key}") == 404
        for path in ("/run.json", "/../run-outside/run.json", "/data"):
            assert get(viewer.url, path)[0] == 404
    (run.path / "run.json").unlink()
    (run.path / "run.json").symlink_to(outside / "run.json")
    with pytest.raises(AgentRError, match="leads out of the folder"):
        run.view()


def test_damaged_and_half_written_files_leave_the_rest_to_be_seen(run):
    growing, damaged, *_ = sorted(run.path.glob("iterations/1/trees/textcraft/*"))
    growing.write_text("".join(growing.read_text().splitlines(True)[:3])[:-9])
    damaged.write_text("nonsense\n")
    (run.path / "iterations/1/decision.json").write_text("{")
    with (run.path / "episodes/base/plain.jsonl").open("a") as file:
        file.write('{"env": "textc')
    inside = documents(run)
    assert dict(inside["notes"]["unread"]) == {
        "iterations/1/decision.json": "is damaged",
        str(damaged.relative_to(run.path)): "is damaged",
    }
    assert len(inside[f"task/1/textcraft/{growing.stem}"]["tree"]["nodes"]) > 1
    assert inside["overview"]["iterations"][0]["trees"] == 6


@pytest.mark.slow
def test_the_commands_run_no_code_of_the_folder_and_import_no_torch(run, cli, tmp_path):
    for name in ("torch", "transformers", "textcraft", "theirs"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    manifest = json.loads((run.path / "run.json").read_text())
    manifest["settings"] |= {"env": ["theirs.py:Env"], "from_a_later_version": 1}
    manifest["settings"]["model"] |= {"name": "/home/me/weights", "base_url": "http://localhost/"}
    (run.path / "run.json").write_text(json.dumps(manifest))
    assert cli("report", "run", "--to", "a.html", "--json")["path"] == str(tmp_path / "a.html")
    assert CHECKPOINT in cli("compare", "run")
    command = [sys.executable, "-m", "agent_r", "view", "run", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, overview = get(json.loads(process.stdout.readline())["url"], "/data?key=overview")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert json.loads(overview)["model"] == "weights"
    assert "not a run folder" in cli("view", "missing", fails=True)


def test_compare_pairs_final_scores_and_leaves_validation_out(made, run, tmp_path):
    first, second = made[2]
    own = agent_r.compare(run.path).rows
    assert [(row.tasks, row.env, row.pairs) for row in own] == [
        ("test:12", None, 24),
        ("test:12", Ladder.name, 12),
        ("test:12", "textcraft", 12),
    ]
    assert own[0].difference == pytest.approx(second.score - first.score)
    assert own[0].interval[0] < own[0].difference < own[0].interval[1]

    other = Run(tmp_path / "other", {"eval.tasks": "test:5"}, model=Scripted(mistakes=0))
    other.evaluate()
    compared = agent_r.compare(run.path, other.path)
    (row,) = compared.rows  # and none for all environments, since one was not played
    assert (row.baseline_checkpoint, row.checkpoint) == (CHECKPOINT, "base")
    assert (row.env, row.pairs, row.unpaired, row.after) == ("textcraft", 5, 7, 100)
    assert "eval.max_steps" in compared.notes[0]


def test_compare_pairs_revision_tests(run, tmp_path):
    paths = [tmp_path / "weak", tmp_path / "strong"]
    scores = [open_run(p, m).evaluate(run.path) for p, m in zip(paths, (0.9, 0), strict=True)]
    row = agent_r.compare(*paths).rows[0]
    assert row.tasks.startswith("continued-")
    assert [row.before, row.after] == pytest.approx([score.score for score in scores])


def test_compare_says_what_is_missing(run, tmp_path):
    other = Run(tmp_path / "other", {"tasks": 40, "eval.tasks": 40}, model=Scripted())
    other.collect()
    with pytest.raises(AgentRError, match="has no score"):
        agent_r.compare(other.path, run.path)
    other.evaluate()
    with pytest.raises(AgentRError, match="Name a second folder"):
        agent_r.compare(other.path)
    with pytest.raises(AgentRError, match="other has not been scored on any task"):
        agent_r.compare(run.path, other.path)
    # The start's score must not pass for the result of a run that has yet to score its end.
    shutil.rmtree(run.path / "episodes" / CHECKPOINT)
    open_run(tmp_path / "scored").evaluate()
    with pytest.raises(AgentRError, match="run has not been scored"):
        agent_r.compare(tmp_path / "scored", run.path)


@pytest.mark.slow
def test_names_stay_text_in_every_table(run, cli, tmp_path):
    name = "@SUM(1)|[a](b)\x1b[2J\nx"
    rename_oddly(run.path)
    shutil.copytree(run.path, tmp_path / name)
    rows = list(csv.DictReader(io.StringIO(cli("compare", "run", name, "--format", "csv"))))
    assert (rows[1]["env"], rows[1]["run"]) == (f"'{ODD_NAME}", r"'@SUM(1)|[a](b)\x1b[2J\nx")
    assert [float(rows[1][key]) for key in ("difference", "low", "high")] == [0, 0, 0]
    lines = cli("compare", "run", name, "--format", "markdown").splitlines()
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in lines] == [10] * 5
    assert r"\<b\>" in lines[3]
    assert r"\[a\]" in lines[3]
    text = cli("compare", "run", name)
    assert ("\x1b" in text, len(text.splitlines())) == (False, 4)


def test_time_adds_up_over_commands_and_outlives_a_kill(tmp_path, monkeypatch):
    now, path = [0.0], tmp_path / "timings.json"
    monkeypatch.setattr(timings, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def after(seconds, step, *arguments):
        now[0] += seconds
        step(*arguments)

    killed = timings.Timed(Progress(), path)
    after(2, killed.begin, "search", 4)
    after(10, killed.advance, 1)
    resumed = timings.Timed(Progress(), path)
    after(1, resumed.begin, "search", 3)
    after(1, resumed.advance, 3)
    after(30, resumed.begin, "train", 1)  # loading the weights
    after(4, resumed.save)
    assert timings.read_timings(path) == {"search": 14, "train": 34}


@pytest.mark.slow
def test_run_leaves_a_report_and_says_so(tiny_model, tmp_path, capsys):
    from support.doors import Doors
    from support.doors_run import settings

    from agent_r.cli.results import show_summary

    run = Run(tmp_path, settings(tiny_model) | {"iterations": 1}, envs=[Doors()])
    show_summary(summary := run.loop(), [])
    assert f"Report: {tmp_path / 'report.html'}" in capsys.readouterr().out
    left = (tmp_path / "report.html").read_bytes()
    overview = documents(run)["overview"]
    assert left == (tmp_path / "report.html").read_bytes()
    test, validation = overview["sets"]
    assert [each["figures"] for each in test["scores"]] == [
        *map(as_json, (summary.start, summary.final))
    ]
    assert test["gain"] == as_json(summary.gain)
    assert validation["gain"] == as_json(summary.iterations[0].validation)
    assert {"Warm start", "Iteration 1: train", "Final score"} <= dict(overview["seconds"]).keys()
