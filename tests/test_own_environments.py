import asyncio
import json
import os
import random
import re
import shlex
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from support.doors import Corridor, Doors
from support.players import Scripted

from agent_r import AgentRError, Move, Outage, Outcome, Run
from agent_r.core.tasks import select_tasks
from agent_r.envs import load_environments
from agent_r.envs.checks import ALL_CHECKS, PLAIN_ROLLOUTS, Checks
from agent_r.envs.own import OwnEnvironment
from agent_r.settings import chosen_values, flatten, parse_assignment, resolve

PROJECT = Path(__file__).parents[1]
SHOP = f"{PROJECT}/examples/shop_sql.py:ShopSql"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.S)


def load(spec, **options):
    settings = resolve({}, chosen_values(None, {"env": spec, "env_options": options}))
    (env,) = load_environments(settings, lambda setting: None).values()
    return env


def findings(env, actions=()):
    async def run():
        checks = Checks(env, env.tasks("train")[:3], actions)
        return {name: await checks.run(name) for name in ALL_CHECKS}

    return asyncio.run(run())


def guesser():
    return Scripted(lambda messages, rng: f"Thought: A guess.\nAction: {rng.randrange(10)}")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory with the manual's two files."""
    for name, code in zip(("locks", "count"), blocks("environments.md", "python"), strict=True):
        (tmp_path / f"{name}.py").write_text(code, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


def test_the_manuals_commands_pass(here, cli):
    for command in blocks("environments.md", "sh"):
        assert re.search(r"replay +ok", cli(*shlex.split(command)[1:]))
    played = cli("play", "--env", "locks.py:Locks", "--task", 17, stdin="1\n7\n")
    assert "over, with reward 1" in played


def test_a_relative_file_is_found_by_a_later_stage_elsewhere(here, monkeypatch):
    given = {"env": "locks.py:Locks", "tasks": "train:6", "revise.critic": "value"}
    assert Run("run", given, model=guesser()).collect().solved
    monkeypatch.chdir(here / "run")
    assert Run(".", model=guesser()).revise().kept["revision"]
    assert (here / "run/iterations/1/trees/locks").is_dir()


def test_a_copied_folder_runs_no_code_until_it_is_named(here, cli):
    Run("run", {"env": "locks.py:Locks", "tasks": "train:2"}, model=guesser()).collect()
    (here / "run").rename(here / "theirs")
    with (here / "locks.py").open("a") as file:
        file.write("open('ran', 'w').close()\n")
    revise = ["revise", "theirs", "--set", "revise.critic=value"]
    assert "would run the code in" in cli(*revise, fails=True)
    assert not (here / "ran").exists()
    cli(*revise, "--env", "locks.py:Locks")
    assert (here / "ran").exists()


def test_an_import_path_needs_approval_and_an_entry_point_does_not(here):
    (here / "packaged_locks.py").write_bytes((here / "locks.py").read_bytes())
    (info := here / "locks-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: locks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[agent_r.envs]\nvault = packaged_locks:Locks\n")
    sys.path.append(str(here))
    for spec, name, asks in [("packaged_locks:Locks", "locks", ["env"]), ("vault", "vault", [])]:
        asked = []
        assert list(load_environments(resolve({}, {"env": spec}), asked.append)) == [name]
        assert asked == asks
    with pytest.raises(AgentRError, match="webshop, vault"):
        load("valut")


def test_options_are_arguments_and_async_methods_are_awaited(here):
    (here / "slow.py").write_text(
        "import numpy as np\nfrom agent_r import Outcome\n"
        "class Echo:\n"
        "    observation = 'Say 3.'\n"
        "    async def step(self, action):\n"
        "        right = np.bool_(action == '3')\n"
        "        return Outcome('ok', np.float32(right), right)\n"
        "class Slow:\n"
        "    def __init__(self, size=10): self.tasks, self.name = size, 'echo'\n"
        "    async def start(self, task): return Echo()\n"
    )
    options = {"size": 30, "instructions": "Be brief."}
    given = {"env": "slow.py:Slow", "env_options.echo": options, "revise.critic": "value"}
    run = Run("run", given, model=guesser())
    assert run.collect().trees == 24
    assert run.revise().examples
    assert next(run.examples()).opening.instructions == "Be brief."


def test_default_splits_hold_a_tenth_each_and_stay_as_tasks_are_added():
    def of(count):
        return OwnEnvironment(type("Env", (), {"tasks": count, "start": print})(), "env")

    few, many = of(100), of(1000)
    assert [len(many.tasks(split)) for split in ("train", "validation", "test")] == [800, 100, 100]
    assert few.tasks("test") == many.tasks("test")[:10]
    assert len({task % 10 for task in many.tasks("test")}) == 10


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Env:
        start = print

        def tasks(self, split: NotImported) -> NotImported:  # noqa: F821
            return {"train": [1], "validation": [2], "test": [3], None: [1, 2, 3]}[split]

    assert list(OwnEnvironment(Env(), "env").tasks("validation")) == [2]


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("class Env(:", r"SyntaxError.*line 1"),
        ("\nimport no_such_thing", r"no_such_thing.*mine\.py, line 2"),
        ("class Other: pass", "no attribute 'Env'"),
        ("class Env: tasks = 5", "not an environment"),
        ("class Env: start = print", "which tasks it has"),
        ("class Env: start, tasks = print, ['a']", "which tasks it has"),
        ("class Env: start, tasks, name = print, 20, '../up'", "cannot name an environment"),
        ("class Env: start, tasks = str, 20", "An episode needs"),
        (
            "class Env:\n tasks, observation = 20, ''\n def start(self, task): return self\n"
            " def step(self, action): return 'text', 1",
            "Return an agent_r.Outcome",
        ),
        ("class Env:\n def reset(self, seed): return [0.5], {}", "must be text"),
    ],
)
def test_a_mistake_in_the_file_gets_one_message(code, complaint, here):
    (here / "mine.py").write_text(code)
    with pytest.raises(AgentRError, match=complaint):
        Run("run", {"env": "mine.py:Env"}, model=guesser()).evaluate()


def test_a_missing_file_and_two_of_a_name_are_refused(here):
    with pytest.raises(AgentRError, match="no file"):
        load("absent.py:Env")
    (here / "twin.py").write_bytes((here / "locks.py").read_bytes())
    with pytest.raises(AgentRError, match="Two environments are called locks"):
        load(["locks.py:Locks", "twin.py:Locks"])


class Shuffled(Doors):
    """Each episode has doors of its own."""

    def __init__(self):
        self.rng = random.Random(0)

    def start(self, task):
        return super().start(self.rng.randrange(20))


def broken(**changes):
    class Broken(Doors):
        def start(self, task):
            corridor = super().start(task)
            corridor.__class__ = type("Changed", (Corridor,), changes)
            return corridor

    return Broken()


class Shared(Doors):
    def start(self, task):
        self.corridor = super().start(task)
        self.observation = self.corridor.observation
        return self

    def step(self, action):
        return self.corridor.step(action)


def shallow_copy(self):
    twin = type(self)([])
    vars(twin).update(vars(self))
    return twin


@pytest.mark.parametrize(
    ("env", "check", "explanation"),
    [
        (Shuffled(), "resets", "it opened with 'sign .*Seed everything"),
        (broken(step=lambda *_: Outcome(os.urandom(8).hex())), "replay", "step 1, 'open red'"),
        (Shared(), "isolation", "beside other episodes"),
        (broken(fork=shallow_copy), "snapshots", "'opened' and then 'locked'.*deepcopy"),
        (broken(step=lambda *_: Outcome("", 100)), "rewards", "reward 100.*0..1"),
        (broken(step=lambda *_: Outcome("no")), "solver", "end with 'no'"),
        (type("Leaky", (Doors,), {"tasks": lambda *_: [0, 1]})(), "splits", "in both train"),
    ],
)
def test_each_check_finds_and_explains_its_fault(env, check, explanation):
    assert findings(Doors())[check].result in ("ok", "skipped")
    assert (finding := findings(env)[check]).result == "failed"
    assert re.search(explanation, finding.detail)


def test_check_env_shows_where_an_exception_came_from_and_fails(here, cli):
    code = (here / "locks.py").read_text().replace("self.left[0]", "self.left[9]")
    (here / "locks.py").write_text(code)
    assert "checks failed: replay" in cli("check-env", "--env", "locks.py:Locks", fails=True)
    assert "locks.py, line 10" in findings(load("locks.py:Locks"))["replay"].detail


def reads_the_sign(messages, rng):
    opened = sum(message.content == "opened" for message in messages)
    colour = messages[1].content.split()[1 + opened]
    return f"Action: open {colour if rng.random() < 0.7 else 'nothing'}"


def test_an_unrepeatable_environment_is_told_first_and_gives_good_examples_as_advised(tmp_path):
    model = Scripted(reads_the_sign)
    for command in (Run.collect, Run.loop):
        with pytest.raises(AgentRError, match="doors cannot be replayed") as refusal:
            command(Run(tmp_path, {"train.base": "unused"}, envs=[Shuffled()], model=model))
    assert not model.requests
    assert PLAIN_ROLLOUTS in str(refusal.value)

    advised = dict(map(parse_assignment, re.findall(r"--set (\S+)", PLAIN_ROLLOUTS)))
    run = Run(tmp_path, advised, envs=[Shuffled()], model=model)
    collection = run.collect()
    assert collection.diverged == 0
    assert run.revise().kept == {"good": collection.solved}
    assert collection.solved > 6
    for example in run.examples():
        trained = [turn.action.split()[1] for turn in example.turns if turn.loss]
        assert (trained, example.verified) == (example.opening.observation.split()[1:], False)
    assert run.evaluate().success == 1


def test_a_plain_rollout_that_was_cut_short_begins_again(tmp_path):
    cut = set()

    def falters(messages, rng):
        if len(messages) > 2 and len(cut) < 3 and messages[1] not in cut:
            cut.add(messages[1])
            raise Outage("away")
        return reads_the_sign(messages, rng)

    given = {"search": {"width": 1, "resamples": 0}, "revise.replay": False, "concurrency": 1}
    collection = Run(tmp_path, given, envs=[Shuffled()], model=Scripted(falters)).collect()
    assert (len(cut), collection.diverged) == (3, 0)


GLOBAL_DICE = """
import random
class Dice:
    def reset(self, seed):
        random.seed(seed)
        return "Roll.", {"suffix": "Go."}
    def step(self, action):
        return str(random.random()), float(action), action == "2", False, {}
"""


def test_gymnasium_episodes_have_their_own_global_generators(here):
    (here / "dice.py").write_text(GLOBAL_DICE)
    env, state = load("dice.py:Dice", dice={"gym": {"snapshots": True}}), random.getstate()
    results = Counter(finding.result for finding in findings(env, ["0"] * 3).values())
    assert results == {"ok": 6, "skipped": 1}
    assert random.getstate() == state
    assert env.start(0).observation == "Roll.\nGo."


def test_gymnasium_rewards_are_mapped_and_never_capped_in_silence(here):
    (here / "dice.py").write_text(GLOBAL_DICE)

    def rewards(**options):
        episode = load("dice.py:Dice", dice={"gym": options}).start(0)
        return [episode.step(action).reward for action in ("-1", "3", "2")]

    assert rewards(highest=4) == [0, 0.5, 1]
    assert rewards(reward="last", lowest=-2, highest=3) == [0.2, 1, 0.8]
    with pytest.raises(AgentRError, match=r"scored 4.*env_options\.dice\.gym\.highest"):
        rewards()


def test_gymnasiums_registry(here):
    gymnasium = pytest.importorskip("gymnasium")

    class Say(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Text(9)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.digit = str(self.np_random.integers(10))
            return self.digit, {}

        def step(self, action):
            return "ok", float(action == self.digit), True, False, {}

    gymnasium.register("mine/Say-v0", Say)
    echo = Scripted(lambda messages, rng: messages[1].content)
    score = Run("run", {"env": "gym:mine/Say-v0", "eval.tasks": "0-9"}, model=echo).evaluate()
    assert score.by_env == {"mine_say-v0": 100}


@pytest.mark.slow
def test_a_real_gem_game_yields_replayed_revisions(tmp_path):
    pytest.importorskip("gem", reason="gem-llm is not installed")
    spec = "gem:game:GuessTheNumber-v0-easy"
    assert not {"failed", "error"} & {each.result for each in findings(load(spec)).values()}
    assert load(spec).read("So \\boxed{\\frac{1}{2}}.\nDone") == Move("So", "\\boxed{\\frac{1}{2}}")

    player = Scripted(lambda messages, rng: f"I try \\boxed{{{rng.randint(1, 10)}}} next.")
    given = {"env": spec, "tasks": "train:12", "revise.critic": "none"}
    run = Run(tmp_path, given, model=player)
    collection = run.collect()
    assert (collection.solved > 6, collection.diverged) == (True, 0)
    run.revise()
    assert {example.kind for example in run.examples()} == {"good", "revision"}
    for example in run.examples():
        episode = load(spec).start(example.task)
        assert [episode.step(t.action) for t in example.turns] == [t.outcome for t in example.turns]


def test_the_shops_solver_wins_every_task_and_its_sql_can_only_read(here):
    env = load(SHOP)
    assert asyncio.run(Checks(env, env.tasks()).run("solver")).detail == "wins 240 of 240 tasks"
    for query in (
        "DROP TABLE orders",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "SELECT random()",
        "SELECT count(*) FROM orders a, orders b, orders c, orders d WHERE a.id + d.id > 0",
        "SELECT 1; SELECT 2",
    ):
        assert env.start(0).step(f"sql {query}").refused
    assert not (here / "other.db").exists()


def test_a_failed_query_becomes_a_revision_example(tmp_path):
    env = load(SHOP)
    solutions = {env.start(task).observation: env.solve(task) for task in env.tasks("train")}

    def misspells(messages, rng):
        knows = len(messages) > 2 and not messages[-1].content.startswith("Error")
        action = solutions[messages[1].content][knows].action
        return f"Action: {action.replace('FROM ', 'FROM my_') if rng.random() < 0.4 else action}"

    given = {"env": SHOP, "tasks": "train:4", "revise.critic": "value"}
    run = Run(tmp_path, given, model=Scripted(misspells))
    run.collect()
    run.revise()
    revision = next(each for each in run.examples() if each.kind == "revision")
    failed, corrected = next(pair for pair in pairwise(revision.turns) if pair[1].loss)
    assert (failed.loss, corrected.loss) == (False, True)
    assert "no such table: my_" in corrected.reply


@pytest.mark.slow
def test_the_tool_agent_page_ends_with_a_trained_checkpoint(tiny_model, tmp_path, cli):
    (tmp_path / "examples").symlink_to(PROJECT / "examples")
    smaller = {
        "model": {"name": tiny_model, "cache_gb": 0.1},
        "tasks": "train:2",
        "env_options.shop.instructions": "Ask.",
        "warm_start": {"tasks": "train:2", "epochs": 150},
        "train.learning_rate": 5e-3,
        "play.max_tokens": 140,
        "search.temperature": 0.7,
        "eval.tasks": "test:2",
        "promote.tasks": "validation:2",
    }
    tiny = [f"--set={key}={value}" for key, value in flatten(smaller)]
    printed = {}
    for line in "".join(blocks("tool-agent.md", "sh")).splitlines():
        typed, _, line = line.rpartition(" | ")
        command, *arguments = shlex.split(line)[1:]
        stdin = shlex.split(typed)[1] if typed else None
        printed[command] = cli(command, *arguments, *tiny * (command == "collect"), stdin=stdin)
    assert re.fullmatch(r"Which city does customer 1 live in\?\n[A-Z]\w+\n", printed["play"])
    assert '"kind": "good"' in (tmp_path / "shop.jsonl").read_text()
    (iteration,) = json.loads((tmp_path / "runs/shop/summary.json").read_text())["iterations"]
    assert iteration["checkpoint"] in printed["train"]
    assert (tmp_path / "runs/shop/checkpoints" / iteration["checkpoint"] / "config.json").exists()


def test_a_selection_can_name_one_of_several_environments(here):
    envs = [Doors(), load("locks.py:Locks")]

    def counts(selection):
        return Counter(task.env for task in select_tasks(envs, selection))

    assert counts("train:3") == {"doors": 3, "locks": 3}
    assert counts("doors/test,locks/50-59,0") == {"doors": 5, "locks": 11}
    assert counts("locks/test") == {"locks": 10}
    with pytest.raises(AgentRError, match="the environments are doors, locks"):
        counts("lock/test")
