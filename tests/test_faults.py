"""Nothing finished is lost, nothing is duplicated, and no fault counts as a lost episode."""

import asyncio
import resource
import shutil
import time
from contextlib import contextmanager, suppress
from random import Random

import pytest
from support.doors import Doors
from support.doors_run import settings as doors_settings
from support.players import Scripted
from support.servers import completion, refusal

from agent_r import AgentRError, Outcome, Run
from agent_r.envs.textcraft import TextCraft
from agent_r.models import http

SETTINGS = {"tasks": "train:12", "eval.tasks": "140-147", "eval.max_steps": 30}


def everything(run):
    run.collect()
    run.revise()
    score = run.evaluate()
    return list(run.examples()), score.score, score.episodes


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("unbroken"), SETTINGS, model=Scripted())
    return run.path, everything(run)


@contextmanager
def files_limited_to(size):
    """Writes then fail part of the way through, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_keeps_filling_up(unbroken, tmp_path):
    run, size, failures = Run(tmp_path, SETTINGS, model=Scripted()), 200, 0
    while True:
        try:
            with files_limited_to(size):
                assert everything(run) == unbroken[1]
            break
        except AgentRError as error:
            assert "Make room" in str(error)
            size, failures = int(size * 1.4), failures + 1
    assert failures > 10


def test_a_disk_too_full_for_a_checkpoint(tiny_model, tmp_path):
    given = doors_settings(tiny_model) | {"tasks": 0, "warm_start.epochs": 1}
    run = Run(tmp_path, given, envs=[Doors()])
    with files_limited_to(100_000), pytest.raises(AgentRError, match="Make room"):
        run.collect()
    assert not list(tmp_path.glob("checkpoints/warm*"))
    assert run.collect().trees == 1

    (weights,) = tmp_path.glob("checkpoints/warm*/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(AgentRError, match="Cannot load the model"):
        run.evaluate()


@pytest.mark.parametrize("seed", range(20))
def test_a_torn_or_corrupt_file_is_made_again_or_named(seed, unbroken, tmp_path):
    rng, folder = Random(seed), shutil.copytree(unbroken[0], tmp_path / "run")
    kind = ("iterations/*/trees", "iterations/*/examples", "episodes", "iterations")[seed % 4]
    victim = rng.choice(sorted(folder.glob(f"{kind}/**/*.json*")))
    data = victim.read_bytes()
    at = rng.choice([rng.randrange(len(data)), data.find(b"\n") + 1, 0])
    victim.write_bytes(data[:at] + rng.choice([b"", b"\0" * 40 + data[at + 40 :]]))
    run = Run(folder, model=Scripted())
    try:
        result = everything(run)
    except AgentRError as error:
        assert str(victim) in str(error)
        victim.unlink()
        result = everything(run)
    assert result == unbroken[1]


@pytest.fixture
def clock(monkeypatch):
    """Pauses between retries pass at once. The clock shows how long one request has waited."""
    waited, sleep = {}, asyncio.sleep

    async def pretend(seconds):
        task = asyncio.current_task()
        waited[task] = waited.get(task, 0) + seconds
        await sleep(0)

    monkeypatch.setattr(http.asyncio, "sleep", pretend)
    return lambda: max(waited.values(), default=0)


def served(folder, server):
    return Run(folder, SETTINGS | {"model": {"name": "fake", "base_url": server.url}})


def test_a_tenth_of_the_requests_fail(serve, clock, tmp_path):
    rng = Random(0)
    failures = [refusal("busy", 429), refusal("oops", 500), (502, "<html>"), (200, "{")]
    flaky = serve(lambda body: rng.choice(failures) if rng.random() < 0.1 else completion(body))
    sound = serve()
    assert everything(served(tmp_path / "a", flaky)) == everything(served(tmp_path / "b", sound))
    assert len(flaky.bodies) > len(sound.bodies)


def test_a_server_that_is_away_for_a_minute(serve, clock, tmp_path):
    def answer(body):
        away = len(server.bodies) > 20 and clock() < 60
        return refusal("restarting", 503) if away else completion(body)

    server = serve(answer)
    assert everything(served(tmp_path / "a", server)) == everything(served(tmp_path / "b", serve()))
    assert clock() >= 60


def test_a_server_that_stays_away_stops_the_run_with_its_cause(serve, clock, tmp_path):
    server = serve(lambda body: refusal("gone", 503) if server.bodies[20:] else completion(body))
    with pytest.raises(AgentRError, match=r"in a row failed.*503: gone"):
        served(tmp_path / "a", server).collect()
    server.answer = completion
    assert everything(served(tmp_path / "a", server)) == everything(served(tmp_path / "b", serve()))


def crash(action):
    raise RuntimeError("the simulator fell over")


def hang(action):
    time.sleep(600)


async def hang_politely(action):
    await asyncio.sleep(600)


@pytest.mark.parametrize("step", [crash, hang, hang_politely])
def test_one_bad_task_stops_no_other_and_is_not_a_loss(step, tmp_path):
    class Faulty(TextCraft):
        timeout = 0.2

        def start(self, task):
            game = super().start(task)
            if task != 41:
                return game
            return type("Broken", (), {"observation": game.observation, "step": staticmethod(step)})

    given = {"tasks": "40-43", "eval.tasks": "40-43"}
    run = Run(tmp_path, given, envs=[Faulty()], model=Scripted(mistakes=0))
    found, score = run.collect(), run.evaluate()
    assert (found.trees, list(found.errors)) == (3, ["textcraft task 41"])
    assert (score.episodes, score.errors, score.score) == (3, 1, 100)
    mended = Run(tmp_path, envs=[TextCraft()], model=Scripted(mistakes=0))
    assert (mended.collect().trees, mended.evaluate().episodes) == (4, 4)


def test_an_environment_that_changes_its_answers_gives_no_example(tmp_path):
    class Changed(Doors):
        def start(self, task):
            corridor = super().start(task)
            step = corridor.step
            corridor.step = lambda action: Outcome(f"{step(action).observation} at last")
            return corridor

    def act(messages, rng):
        return f"open {rng.choice(messages[1].content.split()[1:])}"

    given = {"tasks": "train:4", "revise.critic": "value"}
    assert Run(tmp_path, given, envs=[Doors()], model=Scripted(act)).collect().solved == 4
    run = Run(tmp_path, envs=[Changed()], model=Scripted(act))
    with suppress(AgentRError):
        run.revise()
    assert not list(run.examples())
