import asyncio
import json
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import accumulate
from random import Random
from subprocess import PIPE

import psutil
import pytest
from support.checks import read_jsonl
from support.players import Scripted
from support.sciworld_player import MISSING, Clumsy, java_under, options_in, score_in_package

from agent_r import AgentRError, Environment, Move, Outcome, Run
from agent_r.core.errors import Outage
from agent_r.core.simulator import closing, simulate
from agent_r.core.time_limits import queueing
from agent_r.envs.sciworld import SciWorld, SciWorldOptions
from agent_r.envs.sciworld.nearest import nearest_actions
from agent_r.envs.sciworld.rules import UNPARSED, Menus, SciWorldRules, is_refusal, outcome_of
from agent_r.envs.sciworld.splits import TASKS, VARIATIONS
from agent_r.revise.settings import ReviseSettings
from agent_r.revise.splice import Splicer
from agent_r.runs.folder import RunFolder

RULES = SciWorldRules()
MENU = "Ambiguous request: Please enter the number for the action you intended:\n"


def needs_java(test):
    return pytest.mark.slow(pytest.mark.skipif(MISSING, reason="needs Java and the extra")(test))


def moves(*actions):
    return [Move("", action) for action in actions]


async def played(env, task, script, **options):
    async with simulate(env, task, **options) as simulator:
        return await simulator.replay(script)


def run_and_close(env, work):
    async def main():
        async with closing([env]):
            return await work

    return asyncio.run(main())


# The rules, which need no Java


def test_ids_are_agentgyms_and_the_splits_share_none():
    assert len(RULES.tasks()) == 4639
    assert [TASKS[id_] for id_ in (0, 3491, 4638)] == [
        ("boil", 0),
        ("find-non-living-thing", 255),
        ("identify-life-stages-2", 9),
    ]
    splits = [RULES.tasks(split) for split in ("train", "validation", "test")]
    assert sorted(id_ for split in splits for id_ in split) == list(RULES.tasks())


def test_the_test_ids_are_the_papers(outside_data):
    published = json.loads((outside_data / "splits" / "sciworld.json").read_text())
    assert RULES.tasks("test") == published["test"]


def test_a_test_task_is_never_searched(tmp_path):
    with pytest.raises(AgentRError, match="4170 is a test task"):
        Run(tmp_path, {"env": "sciworld", "tasks": "4169-4171"}, model=Scripted()).collect()


@pytest.mark.parametrize("written", ["go to kitchen.", "`go to  kitchen`", "go to kitchen\r\nNow"])
def test_actions_are_read_as_the_parser_needs_them(written):
    assert RULES.read(f"Thought: Hm.\nAction: {written}") == Move("Hm.", "go to kitchen")


def test_scores_become_outcomes():
    assert outcome_of("You move.", 17, False) == Outcome("You move.", 0.17)
    assert outcome_of("You focus.", 100, True).won
    assert outcome_of("You focus.", -100, False) == Outcome("You focus.", 0, True, fatal=True)
    assert outcome_of("You wait.", 40, True) == Outcome("You wait.", 0.4, True)
    assert outcome_of(UNPARSED, 40, False).refused


def test_refusals_are_told_from_descriptions():
    refusals = [
        "The door is not open.",
        "The stove is already activated.",
        "You can't pick up a liquid directly. Try pouring it.",
        "Its not clear how to go to/through a picture.",
        "That can't be moved there, because the fridge isn't open.",
        "battery anode is already connected, and must be disconnected",
    ]
    others = [
        "The door is now open.",
        "The stove appears broken, and can't be activated or deactivated.",  # a discovery
        "a stove, which is turned off. On the stove is: nothing.",
        "This room is called the hallway. In it, you see: \n\ta lamp that is not lit",
        "Task description:\nYour task is to find a thing that is not alive.",
        MENU,
    ]
    assert [text for text in refusals + others if is_refusal(text)] == refusals


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("You see:\n\ta cat\n\ta dog", "You see:\n\ta dog\n\ta cat", True),
        ("On it is: a cup (containing a, b), c.", "On it is: c, a cup (containing b, a).", True),
        ("On it is: a cup (containing a, b), c.", "On it is: b, a cup (containing c, a).", False),
        ("On x is: a.\nOn y is: b.", "On x is: b.\nOn y is: a.", False),
        ("A door (that is open)", "A door (that is closed)", False),
        ("a temperature of -1 degrees", "a temperature of 1 degrees", True),
        ("a temperature of 50 degrees", "a temperature of 53 degrees", False),
        ("If it is above 50 degrees", "If it is above 51 degrees", False),
        (f"{MENU}0:\topen a\n1:\topen b\n", f"{MENU}0:\topen b\n1:\topen a\n", False),
    ],
)
def test_order_and_thermometer_noise_are_tolerated_and_nothing_else(first, second, same):
    assert RULES.same(first, second) == same


def test_a_menu_number_means_the_same_text_however_the_game_orders_it():
    for seed in range(8):
        doors = Random(seed).sample([f"open door {letter}" for letter in "abcdefghijkl"], 12)
        menus = Menus()
        shown = menus.from_game(MENU + "".join(f"{n}:\t{door}\n" for n, door in enumerate(doors)))
        assert options_in(shown)["10"] == doors[int(menus.to_game("10"))] == "open door k"
        assert menus.as_shown(menus.to_game("10")) == "10"
        assert [menus.to_game(other) for other in ("12", "look")] == ["12", "look"]
        menus.from_game("The door is now open.")
        assert menus.to_game("10") == "10"


def test_the_nearest_action_shares_the_most_words_and_is_never_a_senseless_one():
    valid = ["pick up red apple", "eat red apple", "focus on air", "focus on gem", "close door"]
    assert nearest_actions("Pick the red apple", valid, [], "")[0] == "pick up red apple"
    assert nearest_actions("red apple", valid, [], "") == ["eat red apple", "pick up red apple"]
    assert nearest_actions("red apple", valid, ["eat red apple"], "") == ["pick up red apple"]
    assert nearest_actions("focus close", valid, [], "air") == []
    assert nearest_actions("focus close", valid, [], "air, a gem") == ["focus on gem"]


def test_missing_java_is_one_message(cli, monkeypatch):
    pytest.importorskip("scienceworld")
    monkeypatch.setenv("PATH", "")
    said = cli("play", "--env", "sciworld", "--task", 0, stdin="wait\n", fails=True)
    assert "needs Java" in said


def test_a_missing_extra_is_one_message(monkeypatch):
    monkeypatch.delitem(sys.modules, "agent_r.envs.sciworld.jvm", raising=False)
    monkeypatch.setitem(sys.modules, "scienceworld.constants", None)
    with pytest.raises(AgentRError, match="`sciworld` extra"):
        SciWorld().solve(0)


# What the simulator does for such an environment


class Drifting(SciWorldRules):
    """Its thermometer reads `drift` higher on each load."""

    def __init__(self, drift):
        super().__init__()
        self.drift, self.loads = drift, 0

    def start(self, task):
        reading = f"a temperature of {50 + self.drift * self.loads} degrees"
        answers = {"measure": Outcome(reading), "answer": Outcome("Yes.", 1, True)}
        self.loads += 1

        class Episode:
            observation = "Measure it."

            def step(self, action):
                known = Outcome("Time passes.") if action.startswith("wait") else None
                return answers.get(action) or known or outcome_of(UNPARSED, 0, False)

            def nearest(self, action):
                return ["gauge", "measure"] if "measure" in action else []

        return Episode()


@pytest.mark.parametrize(("drift", "diverged"), [(2, 0), (3, 1)])
def test_only_real_divergence_is_counted(drift, diverged):
    async def fork():
        async with simulate(Drifting(drift), 0) as simulator:
            turns = await simulator.replay(moves("measure", "wait"))
            await simulator.play(turns[:1], Move("", "answer"))
            return simulator.diverged

    assert asyncio.run(fork()) == diverged


def test_a_splice_keeps_the_reading_that_its_thoughts_quote():
    async def splice(env):
        good = await played(env, 0, [Move("", "measure"), Move("It is 50.", "answer")])
        async with simulate(env, 0) as simulator:
            splicer = Splicer(simulator, ReviseSettings(repair_requests=0), 1, None)
            bad = await simulator.replay(moves("wait"))
            return await splicer.revision(bad, good, "Oh.", Random(0))

    assert "50 degrees" in asyncio.run(splice(Drifting(1))).turns[1].outcome.observation
    assert asyncio.run(splice(Drifting(5))).drop_reason == "observation_changed"


def test_an_ignored_step_costs_no_replay():
    async def branch(env):
        async with simulate(env, 0) as simulator:
            turns = await simulator.replay(moves("wait"))
            tried = [await simulator.play(turns, move) for move in moves("x", "y")]
            await simulator.play([*turns, tried[0]], Move("", "measure"))
            assert (env.loads, simulator.steps) == (1, 4)
            assert (await simulator.play([*turns, tried[1]], Move("", "answer"))).outcome.won
            assert (env.loads, simulator.steps) == (2, 6)

    asyncio.run(branch(Drifting(0)))


def test_a_substitute_is_what_the_reply_holds_and_the_written_action_is_kept():
    script = [Move("Now.", "measure it"), Move("", "x")]
    replaced, left = asyncio.run(played(Drifting(0), 0, script, nearest_action=True))
    assert replaced.reply == "Thought: Now.\nAction: measure"
    assert (replaced.action, replaced.trained(True).written) == ("measure", "measure it")
    assert (left.action, left.written, left.outcome.refused) == ("x", None, True)
    assert asyncio.run(played(Drifting(0), 0, script))[0].outcome.refused


def test_a_hang_is_an_outage_but_queueing_is_not():
    class Slow(Environment):
        name, instructions, timeout = "slow", "", 0.2
        observation = ""

        async def start(self, task):
            with queueing():
                await asyncio.sleep(2 * self.timeout)
            return self

        async def step(self, action):
            with queueing():
                await asyncio.sleep(0)
            await asyncio.Event().wait()

    assert asyncio.run(played(Slow(), 0, [])) == []
    with pytest.raises(Outage, match=r"slow gave no answer in 0\.2 s"):
        asyncio.run(played(Slow(), 0, moves("hang")))


# The real game


@needs_java
def test_gold_paths_of_all_kinds_reach_100_in_one_small_jvm():
    env = SciWorld(SciWorldOptions(jvms=1))
    firsts = [0, *accumulate(VARIATIONS.values())][:-1]

    async def play_all():
        paths = [env.solve(task) for task in firsts]
        assert all(env.read(env.write(move)) == move for path in paths for move in path)
        ends = await asyncio.gather(*map(played, [env] * 23, firsts, paths, strict=True))
        (jvm,) = java_under(psutil.Process(env.pool.jvms[0].process.group))
        assert jvm.memory_info().rss < 500e6
        return [turns[-1].outcome.reward for turns in ends]

    assert run_and_close(env, play_all()) == [1] * 23


@needs_java
def test_a_recorded_agentgym_server_answers_as_we_do(outside_data):
    env, episodes = SciWorld(SciWorldOptions(jvms=1)), []
    for row in read_jsonl(outside_data / "agentgym-transcripts" / "sciworld.jsonl"):
        if row["path"] in ("/reset", "/step") and "observation" in row["response"]:
            if row["path"] == "/reset":
                episodes.append([])
            episodes[-1].append(row["body"] | row["response"])

    async def compare():
        for reset, *steps in episodes:
            episode, menus = await env.start(reset["data_idx"] % len(TASKS)), Menus()
            assert env.same(
                episode.observation, "{task_description}\n{observation}".format(**reset)
            )
            for step in steps:
                ours = await episode.step(menus.as_shown(step["action"]))
                shown = menus.from_game(step["observation"])
                theirs = outcome_of(shown, step["score"], step["done"])
                assert env.same(ours.observation, shown)
                assert replace(ours, observation=shown) == theirs

    assert len(episodes) == 5
    run_and_close(env, compare())


@needs_java
def test_games_that_share_a_jvm_go_word_for_word_as_they_do_alone():
    env = SciWorld(SciWorldOptions(jvms=1, games_per_jvm=3))
    tasks = [995, 4170, 1396, 4283, 4170]  # heat, new objects, a circuit, animals

    async def compare():
        paths = [env.solve(task) for task in tasks]
        alone = [await played(env, task, path) for task, path in zip(tasks, paths, strict=True)]
        env.close()
        assert await asyncio.gather(*map(played, [env] * 5, tasks, paths, strict=True)) == alone

    run_and_close(env, compare())


@needs_java
def test_64_forking_tasks_share_a_small_pool_on_loopback():
    env, live = SciWorld(SciWorldOptions(jvms=2, games_per_jvm=4)), []

    async def fork(task):
        async with simulate(env, task) as simulator:
            live.append(len(env.pool.jvms))
            for action in ("wait1", "inventory"):
                await simulator.replay(moves(action))
            return simulator.diverged

    async def crowd():
        assert await asyncio.gather(*map(fork, env.tasks("validation")[:64])) == [0] * 64
        sockets = [socket for jvm in java_under() for socket in jvm.net_connections()]
        assert {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} == {"127.0.0.1"}

    run_and_close(env, crowd())
    assert max(live) == 2
    assert not java_under()


@needs_java
def test_a_crashed_or_hung_jvm_is_an_outage_and_is_replaced(capfd):
    env = SciWorld(SciWorldOptions(jvms=1, call_timeout=15))

    async def fail(how, cause):
        async with simulate(env, 0) as simulator:
            (jvm,) = java_under()
            jvm.send_signal(how)
            with pytest.raises(Outage, match=cause):
                await simulator.replay(moves("wait1"))
        assert "orange" in (await played(env, 0, moves("inventory")))[0].outcome.observation
        assert not jvm.is_running()

    async def both():
        await fail(signal.SIGKILL, "crashed")
        await fail(signal.SIGSTOP, "no answer in 15 s")

    run_and_close(env, both())
    assert not capfd.readouterr().err


@needs_java
def test_no_jvm_outlives_a_killed_command(tmp_path):
    command = [sys.executable, "-m", "agent_r", "play", "--env", "sciworld", "--task", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=PIPE, stdout=PIPE) as player:
        assert b"boil water" in player.stdout.readline()
        (jvm,) = java_under(psutil.Process(player.pid))
        player.kill()
    assert not psutil.wait_procs([jvm], 30)[1]
    assert not any(tmp_path.iterdir())


def clumsy_player(tasks, mistakes):
    env = SciWorld(SciWorldOptions(jvms=1))

    async def paths():
        return {
            (await env.start(task)).observation: [move.action for move in env.solve(task)]
            for task in tasks
        }

    return Clumsy(run_and_close(env, paths()), mistakes)


@needs_java
def test_the_paper_preset_trains_on_the_nearest_valid_action(tmp_path):
    (gold,) = clumsy_player([3240], 0).paths.values()
    script = [f"{action} please" if action.startswith("go to") else action for action in gold]
    player = Scripted(lambda messages, _: f"Action: {script[len(messages) // 2 - 1]}")
    search = {"width": 1, "rollouts": 1}
    given = {"preset": "paper", "env": "sciworld", "tasks": 3240, "search": search}
    run = Run(tmp_path, given | {"env_options.sciworld.jvms": 1}, model=player)
    assert run.collect().solved == 1
    run.revise()
    (example,) = run.examples()
    assert [turn.written or turn.action for turn in example.turns] == script != gold
    assert [turn.reply for turn in example.turns] == [f"Action: {action}" for action in gold]


@needs_java
def test_the_whole_method_with_an_imperfect_player(tmp_path, monkeypatch):
    from scienceworld import ScienceWorldEnv
    from support.tiny import save_model

    tasks, tests = [130, 3240, 4241], [3491, 4283]
    model = save_model(tmp_path / "tiny", max_position_embeddings=4096)
    given = {
        "env": "sciworld",
        "env_options.sciworld.jvms": 1,
        "tasks": tasks,
        "search": {"wins": 1, "width": 3, "resamples": 0},
        "revise": {"critic": "value", "repair_requests": 24, "max_revisions": 6},
        "train": {"base": model, "epochs": 1, "precision": "float32"},
        "eval": {"tasks": tests, "max_steps": 40},
    }
    run = Run(tmp_path / "run", given, model=Scripted(clumsy_player(tasks + tests, 0.3)))
    collected = run.collect()
    assert (collected.solved, collected.diverged, collected.errors) == (3, 0, {})
    assert run.revise().errors == {}

    run.export(tmp_path / "rows.jsonl")
    rows = read_jsonl(tmp_path / "rows.jsonl")
    assert {row["task"] for row in rows if row["kind"] == "revision"} == {*tasks}
    assert any(options_in(m["content"]) for row in rows for m in row["messages"])
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx256m -XX:+UseSerialGC")
    package = ScienceWorldEnv()
    try:
        scores = [score_in_package(package, *TASKS[row["task"]], row["messages"]) for row in rows]
    finally:
        package.close()
        psutil.wait_procs(java_under(), 30)
    assert scores == [row["reward"] for row in rows]
    assert min(scores) >= 0.9

    score = run.evaluate()
    assert (score.episodes, score.errors) == (2, 0)
    assert score.score > 0
    checkpoint = str(RunFolder(run.path).checkpoint(run.train().checkpoint))
    brief = {"model.name": checkpoint, "play.max_tokens": 8, "eval.max_steps": 2}
    trained = Run(tmp_path / "eval", {"env": "sciworld", "eval.tasks": tests} | brief).evaluate()
    assert (trained.episodes, trained.errors) == (2, 0)
    assert not java_under()
