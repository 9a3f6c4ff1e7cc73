"""Run by `test_cluster.py`, which provides the isolation without which no cluster starts."""

import asyncio
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from support import engines
from support.doors import Doors
from support.doors_run import settings as doors_settings
from support.players import Scripted
from support.ray_cluster import cluster, start_as_a_user
from support.servers import completion, refusal

from agent_r import AgentRError, Progress, Run
from agent_r.core.errors import BudgetSpent
from agent_r.envs.textcraft import TextCraft
from agent_r.models.managed import free_port

SETTINGS = {"tasks": "train:12", "eval.tasks": "test:8", "concurrency": 3}
NODE = {"num_cpus": 1}


@pytest.fixture(scope="class")
def nodes():
    with cluster(NODE, NODE) as started:
        yield started


@pytest.fixture(scope="class")
def gpu_nodes():
    """Ray takes its word for the GPUs, and hands out their numbers."""
    with cluster({"num_cpus": 2, "num_gpus": 2}, NODE) as started:
        yield started


class Notes(Progress):
    def __init__(self):
        self.notes, self.done = [], 0

    def note(self, message):
        self.notes.append(message)

    def advance(self, amount):
        self.done += amount


def served(server, nodes=None, **changes):
    address = {"ray_address": nodes.address} if nodes else {}
    return {**SETTINGS, "model": {"name": "fake", "base_url": server.url}, **address, **changes}


def work_in(folder):
    """Shared files have no fixed order, and a tree that goes on elsewhere replays some steps."""
    return {
        path.relative_to(folder): sorted(
            re.sub(r',"env_steps":\d+', "", path.read_text()).split("\n")
        )
        for path in folder.glob("*/**/*.jsonl")
    }


def all_stages(run):
    return run.collect(), run.revise(), run.evaluate()


class Watched(TextCraft):
    """Signs `register` with its node, and with any file under `folder` that its process opens."""

    def __init__(self, register, folder):
        self.__setstate__((register, folder))

    def __getstate__(self):
        return self.register, self.folder

    def __setstate__(self, state):
        super().__init__()
        self.register, self.folder = state
        self.watching = False

    def start(self, task):
        import ray

        if not self.watching:
            self.watching = True
            sys.addaudithook(self.audit)
        (self.register / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        return super().start(task)

    def audit(self, event, arguments):
        if event == "open" and str(arguments[0]).startswith(str(self.folder)):
            (self.register / "opened").touch()


class Mortal(Scripted):
    """Kills its worker at its 25th request, while there are `lives` left to take."""

    def __init__(self, lives):
        super().__init__()
        self.lives = lives

    async def sample(self, request):
        await asyncio.sleep(0.002)  # lets what is finished be reported
        if len(self.requests) == 25 and (life := next(self.lives.iterdir(), None)):
            life.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return await super().sample(request)


class TestResults:
    def test_every_stage_equals_one_machines_and_only_the_driver_has_the_folder(
        self, nodes, serve, tmp_path
    ):
        here, there, notes = serve(), serve(), Notes()
        expected = all_stages(Run(tmp_path / "one", served(here)))
        (book := tmp_path / "book").mkdir()
        envs = [Watched(book, tmp_path / "ray")]
        run = Run(tmp_path / "ray", served(there, nodes), envs=envs, progress=notes)
        assert run.collect() == expected[0]
        assert notes.done == pytest.approx(12)
        assert (run.revise(), run.evaluate()) == expected[1:]
        assert expected[1].examples > 12 and expected[1].critic.usage.requests > 0
        assert work_in(tmp_path / "ray") == work_in(tmp_path / "one")
        assert [path.name[:4] for path in book.iterdir()] == ["node", "node"]

    @pytest.mark.parametrize("budget", [{"requests": 30}, {"tokens": 9000}])
    def test_a_budget_is_for_all_workers_together(self, budget, nodes, serve, tmp_path):
        whole, limited = serve(), serve()
        expected = Run(tmp_path / "one", served(whole)).evaluate()
        with pytest.raises(BudgetSpent):
            Run(tmp_path / "ray", served(limited, nodes, budget=budget)).evaluate()
        assert 0 < len(limited.bodies) <= budget.get("requests", len(whole.bodies) / 2)
        assert Run(tmp_path / "ray", served(limited, nodes)).evaluate() == expected
        assert len(limited.bodies) == len(whole.bodies)

    def test_the_key_reaches_the_server_and_no_file(self, nodes, serve, cli, tmp_path, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
        server = serve()
        where = ["--model", "fake", "--base-url", server.url, "--ray-address", nodes.address]
        assert cli("collect", "--tasks", "train:4", "--out", "run", "--json", *where)["trees"] == 4
        assert {headers["Authorization"] for headers in server.headers} == {"Bearer sk-very-secret"}
        server.answer = lambda body: refusal("Incorrect key: sk-very-secret", 401)
        message = cli("eval", "--out", "run", fails=True)
        assert "refused the key" in message and "very-secret" not in message
        files = [path for place in (tmp_path, Path.home()) for path in place.rglob("*")]
        assert any(path.name.startswith("worker-") for path in files)  # Ray's own logs
        assert not any(b"very-secret" in path.read_bytes() for path in files if path.is_file())


class TestFaults:
    def test_killing_workers_in_every_stage_loses_nothing(self, nodes, tmp_path):
        expected = all_stages(Run(tmp_path / "one", SETTINGS, model=Scripted()))
        (lives := tmp_path / "lives").mkdir()
        settings, notes = {**SETTINGS, "ray_address": nodes.address}, Notes()
        run = Run(tmp_path / "ray", settings, model=Mortal(lives), progress=notes)
        for stage, result in zip((run.collect, run.revise, run.evaluate), expected, strict=True):
            (lives / "life").touch()
            notes.notes.clear()
            assert vars(stage()) | {"env_steps": 0} == vars(result) | {"env_steps": 0}
            assert any("is lost" in note for note in notes.notes)
        assert work_in(tmp_path / "ray") == work_in(tmp_path / "one")

    def test_losing_a_node_loses_nothing(self, nodes, serve, tmp_path, capsys):
        expected = Run(tmp_path / "one", served(whole := serve())).collect()
        third, requests, notes = nodes.add_node(**NODE), iter(range(10**6)), Notes()

        def answer(body):
            if next(requests) == 60:
                nodes.remove_node(third, allow_graceful=False)
            time.sleep(0.02)
            return completion(body)

        server = serve(answer)
        found = Run(tmp_path / "ray", served(server, nodes), progress=notes).collect()
        assert (found.trees, found.errors) == (expected.trees, {})
        assert any("is lost" in note for note in notes.notes)
        assert work_in(tmp_path / "ray") == work_in(tmp_path / "one")
        assert capsys.readouterr().out == ""
        assert len(server.bodies) <= len(whole.bodies) + 2 * SETTINGS["concurrency"]

    def test_one_failing_task_is_left_out(self, nodes, serve, tmp_path):
        goal = TextCraft().start(40).observation
        server = serve(
            lambda body: (
                refusal("broken", 500)
                if goal in str(body["messages"][1]["content"])
                else completion(body)
            )
        )
        settings = served(server, nodes, tasks="40,41,42", **{"model.retries": 0})
        collection = Run(tmp_path, settings).collect()
        assert collection.trees == 2
        assert ["broken" in cause for cause in collection.errors.values()] == [True]

    def test_a_full_disk_stops_the_run_and_leaves_no_gap(self, nodes, tmp_path, monkeypatch):
        from agent_r.runs import iteration_folder

        expected = Run(tmp_path / "one", SETTINGS, model=Scripted()).collect()
        writes, append = iter(range(10**6)), iteration_folder.append_lines

        def once_full(*arguments):
            if next(writes) == 20:
                raise OSError(28, "No space left on device")
            append(*arguments)

        monkeypatch.setattr(iteration_folder, "append_lines", once_full)
        run = Run(tmp_path / "ray", {**SETTINGS, "ray_address": nodes.address}, model=Scripted())
        with pytest.raises((OSError, AgentRError), match="No space left"):
            run.collect()
        assert run.collect().nodes == expected.nodes
        assert work_in(tmp_path / "ray") == work_in(tmp_path / "one")


class TestWeights:
    def test_the_whole_loop_with_a_model_in_each_worker(self, gpu_nodes, tiny_model, tmp_path):
        settings = doors_settings(tiny_model) | {"iterations": 1, "model.device": "cpu"}
        settings |= {"tasks": "train:6", "search.expansions": 4}
        here = Run(tmp_path / "one", settings, envs=[Doors()])
        there = Run(tmp_path / "ray", settings | {"ray_address": gpu_nodes.address}, envs=[Doors()])
        expected, found = here.loop(), there.loop()
        assert (found.start, found.final) == (expected.start, expected.final)
        assert found.iterations[0].checkpoint == expected.iterations[0].checkpoint is not None
        assert list(there.examples()) == list(here.examples())

    def test_workers_share_the_adapter_on_one_server(self, gpu_nodes, tiny_model, tmp_path):
        changes = {"iterations": 1, "eval.tasks": "test:4", "ray_address": gpu_nodes.address}
        with engines.FakeEngine("vllm", tiny_model) as engine:
            summary = Run(tmp_path, engines.adapter_settings(engine, tiny_model, **changes)).loop()
        [load] = engine.loads
        assert load["lora_name"].startswith(summary.iterations[0].checkpoint)
        assert engine.answered[-8:] == [load["lora_name"]] * 8
        assert (summary.final.episodes, engine.adapters) == (4, {})

    @pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
    def test_a_server_for_each_gpu_and_none_outlives_the_command(
        self, ending, gpu_nodes, tiny_model, tmp_path
    ):
        where = f"--ray-address={gpu_nodes.address}"
        found, survivors = engines.end_a_command(tmp_path, tiny_model, ending, 2, where)
        assert sorted(start["gpus"] for start in found) == ["0", "1"]
        assert survivors == []


class TestAddresses:
    @pytest.mark.parametrize("address", ["local", "auto", "somewhere"])
    def test_no_address_starts_a_cluster(self, address, cli, monkeypatch):
        monkeypatch.setenv("RAY_ADDRESS", "local")
        before = set(Path.home().glob("ray/session*"))
        message = cli("collect", "--out", "run", "--ray-address", address, fails=True)
        assert "Start the cluster yourself" in message
        assert set(Path.home().glob("ray/session*")) == before

    def test_a_cluster_that_is_not_there_is_named(self, cli):
        address = f"127.0.0.1:{free_port()}"
        message = cli("collect", "--out", "run", "--ray-address", address, fails=True)
        assert f"Cannot join a Ray cluster at {address}" in message

    def test_auto_and_the_client_with_two_workers_on_a_node(self, cli, serve, monkeypatch):
        pytest.importorskip("grpc", reason="Ray's client needs grpcio")
        monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
        two = '--resources={"agent_r_workers": 2}'
        start_as_a_user("--num-cpus=2", "--object-store-memory=100000000", two)
        both, arrivals = threading.Barrier(2, timeout=60), iter(range(10**6))

        def answer(body):
            if next(arrivals) < 2:
                both.wait()
            return completion(body)

        model = ["--model=fake", f"--base-url={serve(answer).url}", "--set=concurrency=1"]
        found = [
            cli("collect", *model, "--tasks=train:4", f"--out={out}", "--json", "--ray-address", at)
            for out, at in (("auto", "auto"), ("client", "ray://127.0.0.1:10001"))
        ]
        assert found[0] == found[1]
        assert (found[0]["trees"], both.broken) == (4, False)

    def test_what_cannot_be_sent_is_explained(self, tmp_path):
        (model := Scripted()).lock = threading.Lock()
        with pytest.raises(AgentRError, match="cannot be sent to Ray's workers"):
            Run(tmp_path, {"ray_address": f"127.0.0.1:{free_port()}"}, model=model).collect()
