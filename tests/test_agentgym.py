import asyncio
import json
import socket
import subprocess
import sys
from functools import cache
from random import Random

import pytest
from support.agentgym_servers import (
    RecordedServer,
    SciWorldServer,
    TextCraftServer,
    WebShopServer,
)
from support.checks import read_jsonl
from support.players import TEXTCRAFT, Scripted
from support.webshop_catalogue import shop_carelessly, write_catalogue

from agent_r import AgentRError, Run
from agent_r.core.concurrency import for_each
from agent_r.core.errors import Outage
from agent_r.core.simulator import closing
from agent_r.envs.agentgym import connect, episode
from agent_r.envs.webshop import WebShop, WebShopOptions

FAULTS = ("error", "crash", "drop")


@pytest.fixture
def gym(monkeypatch):
    monkeypatch.setattr(episode, "PAUSES", (0,) * len(episode.PAUSES))
    servers = []

    def start(kind, *arguments, **habits):
        servers.append(kind(*arguments, **habits))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    data = str(write_catalogue(tmp_path_factory.mktemp("shop")))
    return cache(lambda id_: WebShop(WebShopOptions(data=data, price_seed=id_)))


def env_of(server, query=""):
    return connect(server.url + query, ["textcraft"], {})


def command(env, work):
    async def run():
        async with closing([env]):
            return await work

    return asyncio.run(run())


async def play(env, task, actions):
    game = await env.start(task)
    try:
        return game.observation, [await game.step(action) for action in actions]
    finally:
        game.close()


def fails(route, fault, *numbers):
    """The requests to `route` with these numbers, counted from 1."""
    seen = []

    def choose(called, body):
        seen.extend([called] * (called == route))
        return fault if called == route and len(seen) in numbers else None

    return choose


def recorded_episodes(rows):
    """Each reset that worked, with its steps up to the end. Also what each page offers to click."""
    episodes, clickables, last = [], {}, None
    for row in rows:
        if row["status"] != 200 or "error" in str(answer := row["response"]):
            continue
        if row["path"] == "/reset":
            episodes.append([row])
            last = {"state": answer[0], "done": False} if isinstance(answer, list) else answer
        elif row["path"] == "/step" and not last["done"]:
            episodes[-1].append(row)
            last = answer
        elif row["path"].startswith("/available_actions"):
            clickables[last["state"]] = answer
    return episodes, clickables


@pytest.mark.parametrize(
    ("file", "name", "key", "refusals", "rewards"),
    [
        ("textcraft", "textcraft", "id", 12, [0, 1]),
        ("textcraft-jan2025", "textcraft", "id", 0, []),
        ("sciworld", "sciworld", "id", 4, [0, 1, 0, 0]),
        ("webshop", "webshop", "env_idx", 5, [1, 0.6, 0]),
    ],
)
def test_recorded_servers(gym, outside_data, file, name, key, refusals, rewards):
    folder = outside_data / "agentgym-transcripts"
    episodes, clickables = recorded_episodes(read_jsonl(folder / f"{file}.jsonl"))
    server = gym(RecordedServer, read_jsonl(folder / f"{name}.jsonl")[0]["response"], key)
    env, played, openings = env_of(server), [], []
    assert env.name == name
    for reset, *steps in episodes:
        task = reset["body"].get("data_idx", reset["body"].get("session_id"))
        if task not in env.tasks():
            continue
        server.load([reset, *steps], clickables)
        # The recording's door 0 is the fourth in the order of their text, as we show them.
        actions = ["3" if (sent := row["body"]["action"]) == "0" else sent for row in steps]
        opening, outcomes = command(env, play(env, task, actions))
        first = reset["response"]
        texts = first[:1] if key != "id" else [first.get("task_description"), first["observation"]]
        assert opening == "\n".join(filter(None, texts))
        for outcome, answer in zip(outcomes, (row["response"] for row in steps), strict=True):
            text = answer.get("observation", answer.get("state"))
            assert outcome.observation == text or text.startswith("Ambiguous")
            assert outcome.reward == (
                max(answer["score"], 0) / 100 if "score" in answer else answer["reward"]
            )
            assert (outcome.done, outcome.fatal) == (answer["done"], answer.get("score", 0) < 0)
        played += [outcomes] * bool(outcomes)
        openings.append(opening)
    assert [outcomes[-1].reward for outcomes in played] == rewards
    assert sum(outcome.refused for outcomes in played for outcome in outcomes) == refusals
    if file.endswith("2025"):
        assert len(set(openings)) == 4
        assert all(env.same(openings[0], opening) for opening in openings)


def test_every_recorded_failure_is_an_outage(gym, outside_data):
    causes = []
    for name, key in (("textcraft", "id"), ("sciworld", "id"), ("webshop", "env_idx")):
        rows = read_jsonl(outside_data / "agentgym-transcripts" / f"{name}.jsonl")
        server = gym(RecordedServer, rows[0]["response"], key)
        reset = next(row for row in rows if row["path"] == "/reset")
        env, task = env_of(server), list(reset["body"].values())[1]
        for row in rows:
            if row["path"] == "/step" and (row["status"] != 200 or "error" in row["response"]):
                server.load([reset, row | {"body": {"action": "search[x]"}}], {})
                with pytest.raises(Outage, match="/step failed") as raised:
                    command(env, play(env, task, ["search[x]"]))
                causes.append(str(raised.value))
    assert len(causes) == 11
    assert any("has finished" in cause for cause in causes)


@pytest.mark.parametrize("fault", [*FAULTS, pytest.param("hang", marks=pytest.mark.slow)])
def test_a_failed_step_is_replayed_from_a_reset_and_happens_once(gym, fault):
    server = gym(TextCraftServer, fault=fails("step", fault, 3))
    env = env_of(server, "?timeout=2" * (fault == "hang"))
    actions = ["get 1 sand", "dance", "get 2 sand", "inventory"]
    _, outcomes = command(env, play(env, 40, actions))
    assert outcomes[-1].observation == "Inventory: [sand] (3) "
    sent = [body.get("action", route) for route, body in server.log if route in ("reset", "step")]
    assert sent == ["reset", *actions[:3], "reset", "get 1 sand", *actions[2:]]
    # An id with a request that may still be running is not used again.
    assert server.calls["create"] == server.closed == (2 if fault in ("drop", "hang") else 1)


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True], ids=["new", "old"])
def test_200_episodes_with_a_tenth_failing_leak_no_id(gym, old):
    rng = Random(0)

    def fault(route, body):
        doomed = body.get("action", "").startswith("doomed")
        return body["action"].split()[1] if doomed else rng.choice([*FAULTS[:2], *[None] * 200])

    server = gym(TextCraftServer, old=old, fault=lambda *call: call[0] == "step" and fault(*call))
    env, wins = env_of(server, "?ids=8"), []

    async def attempt(task):
        actions = [move.action for move in TEXTCRAFT.solve(task + 7)]
        actions[1:1] = [f"doomed {FAULTS[task % (2 if old else 3)]}"] * (task % 10 == 0)
        wins.append((await play(env, task, actions))[1][-1].won)

    failures = command(env, for_each(range(200), attempt, 32))
    assert sorted(failures) == list(range(0, 200, 10))
    assert wins == [True] * 180
    assert server.most_open == 8
    assert (server.calls["create"], len(server.games)) == ((8, 8) if old else (server.closed, 0))


def test_ids_that_cannot_be_closed_serve_the_next_command(gym):
    server = gym(TextCraftServer, old=True)
    env = env_of(server, "?ids=2")

    async def crowd():
        return await asyncio.gather(*(play(env, task, ["inventory"]) for task in range(6)))

    assert [len(command(env, crowd())) for _ in range(3)] == [6, 6, 6]
    assert (server.calls["create"], server.calls["close"]) == (2, 2)


@pytest.mark.parametrize("route", ["create", "reset", "step"])
def test_an_interrupted_command_closes_its_ids(gym, route):
    server = gym(TextCraftServer)
    env = env_of(server)

    async def interrupted():
        job, loop = asyncio.create_task(play(env, 1, ["inventory"])), asyncio.get_running_loop()
        server.fault = lambda called, _: (
            called == route and not loop.call_soon_threadsafe(job.cancel)
        )
        await asyncio.wait([job])
        return job.cancelled()

    assert command(env, interrupted())
    assert server.calls["create"] == server.closed == 1


def test_episodes_survive_a_restart_that_hands_their_ids_out_again(gym):
    server = gym(TextCraftServer)
    env = env_of(server)

    async def work():
        games = [await env.start(task) for task in range(3)]
        for count, game in enumerate(games, 1):
            await game.step(f"get {count} sand")
        server.restart()
        return [(await game.step("inventory")).observation for game in reversed(games)]

    assert command(env, work()) == [f"Inventory: [sand] ({count}) " for count in (3, 2, 1)]
    assert not server.games


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "error", "message", "sent"),
    [("step", Outage, "no answer in 2 s", 2), ("reset", AgentRError, "Restart it", 1)],
)
def test_a_server_that_hangs_is_soon_given_up(gym, route, error, message, sent):
    server = gym(TextCraftServer, fault=lambda called, _: called == route and "hang")
    env = env_of(server, "?timeout=2")
    with pytest.raises(error, match=message):
        command(env, play(env, 1, ["inventory"]))
    assert (server.calls[route], server.games) == (sent, {})


def test_a_replay_that_differs_is_an_outage(gym):
    server = gym(TextCraftServer, fault=fails("step", "crash", 2))
    step = server.step
    server.step = lambda id_, _: step(id_, {"action": f"get {server.calls['step']} sand"})
    env = env_of(server)
    with pytest.raises(Outage, match="did not repeat"):
        command(env, play(env, 1, ["get 1 sand", "inventory"]))


def test_nothing_follows_the_end_of_an_episode(gym):
    server = gym(TextCraftServer)
    env, actions = env_of(server), [move.action for move in TEXTCRAFT.solve(7)]
    _, outcomes = command(env, play(env, 0, [*actions, "inventory"]))
    assert outcomes[-1] == outcomes[-2] and outcomes[-1].won
    assert server.calls["step"] == len(actions)
    with pytest.raises(AgentRError, match="no task 544"):
        command(env, play(env, 544, []))


def test_a_menu_choice_means_the_same_on_every_replay(gym):
    env = env_of(gym(SciWorldServer, fault=fails("step", "crash", 2, 9)))
    for _ in range(5):
        _, (_, chosen, ruin) = command(env, play(env, 0, ["open door", "1", "focus on air"]))
        assert (chosen.observation, chosen.reward) == ("The barn opens.", 0.25)
        assert (ruin.reward, ruin.done, ruin.fatal) == (0, True, True)


def test_a_served_shop_plays_as_our_own(gym, shops):
    env = env_of(gym(WebShopServer, shops))
    actions = [
        *("look", "click[search]", "search[<a> x]", "search[mug]", "search[mug]", "click[red]"),
        *("click[t000000000]", "click[red]", "click[color]", "click[Buy Now]"),
    ]
    visit, (opening, outcomes) = shops(0).start(3), command(env, play(env, 3, actions))
    assert (opening, outcomes) == (visit.observation, [visit.step(action) for action in actions])
    assert [at for at, outcome in enumerate(outcomes) if outcome.refused] == [0, 1, 2, 5, 8]


def test_a_shopping_task_returns_to_the_id_that_began_it(gym, shops):
    env = env_of(gym(WebShopServer, shops), "?ids=3")
    tasks = [task for task in range(72) if len({shops(id_).goals[task].text for id_ in (0, 1)}) > 1]

    async def openings(order):
        return dict(
            zip(order, await asyncio.gather(*(play(env, t, []) for t in order)), strict=True)
        )

    assert len(tasks) > 5
    assert command(env, openings(tasks)) == command(env, openings(tasks[::-1]))


@pytest.mark.parametrize("query", ["", "?ids=1"])
def test_one_caller_may_hold_episodes_that_need_the_same_id(gym, shops, query):
    env = env_of(gym(WebShopServer, shops), query)

    async def together():
        await play(env, 0, [])
        await play(env, 1, [])
        games = [await env.start(task) for task in (0, 0, 1, 2)]
        for game, kind in zip(games, ("mug", "lamp", "lamp", "mug"), strict=True):
            await game.step(f"search[{kind}]")
        return [(await game.step("click[t000000000]")).refused for game in games]

    assert command(env, asyncio.wait_for(together(), 60)) == [False, True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["old", "new", "webshop"])
def test_a_run_on_a_server_yields_replayed_revisions(gym, shops, tmp_path, kind):
    if kind == "webshop":
        server, player = gym(WebShopServer, lambda id_: shops(0)), Scripted(shop_carelessly)
    else:
        server, player = gym(TextCraftServer, old=kind == "old"), Scripted()
    tasks = "1,2,3" if kind == "webshop" else "130,131,132"
    settings = {"env_url": server.url, "tasks": tasks, "revise.critic": "value"}
    assert Run(tmp_path, settings, model=player).collect().diverged == 0
    revision = Run(tmp_path, model=player).revise()
    assert revision.kept["revision"] and "unrepeatable" not in revision.dropped
    for example in Run(tmp_path).examples():
        game = (
            shops(0).start(example.task) if kind == "webshop" else TEXTCRAFT.start(example.task + 7)
        )
        assert all(game.step(turn.action) == turn.outcome for turn in example.turns)
    assert Run(tmp_path, {"eval.tasks": tasks}, model=player).evaluate().score > 0
    assert bool(server.games) == (kind != "new")


@pytest.mark.parametrize(
    ("address", "names", "options", "message"),
    [
        ("localhost:80", [], {}, "a whole address"),
        ("http://[", [], {}, "a whole address"),
        ("http://me:secret@127.0.0.1", [], {}, "may not hold a user name"),
        ("{}?ids=0", [], {}, "env_url's ids"),
        ("{}?key=secret", [], {}, "takes only"),
        ("{}", ["webshop"], {}, "serves sciworld, but the environments are webshop"),
        ("{}", ["sciworld"], {"typo": 1}, "env_options.sciworld.typo"),
        ("{}", ["sciworld"], {"max_moves": 9}, "--set env_options.sciworld.max_moves=100"),
    ],
)
def test_a_mistake_gets_one_message(gym, address, names, options, message):
    with pytest.raises(AgentRError, match=message) as raised:
        connect(address.format(gym(SciWorldServer).url), names, {"sciworld": options})
    assert "secret" not in str(raised.value)


def test_another_kind_of_server_or_none_is_told_apart(gym, serve):
    with pytest.raises(AgentRError, match="answers 'This is environment BabyAI"):
        env_of(gym(RecordedServer, "This is environment BabyAI.", "id"))
    with pytest.raises(AgentRError, match="did not answer as AgentGym does"):
        env_of(serve())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(AgentRError, match="No AgentGym server answers"):
            connect(f"http://127.0.0.1:{silent.getsockname()[1]}", [], {})


def test_the_client_needs_no_extra(gym):
    script = (
        "import sys; from agent_r.envs.agentgym import connect\n"
        "env = connect(sys.argv[1], ['sciworld'], {'sciworld': {'examples': ['Like so.']}})\n"
        "assert env.instructions.endswith('Like so.') and len(env.tasks('test')) == 200\n"
        "assert not {'bm25s', 'rapidfuzz', 'Stemmer', 'py4j', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, gym(SciWorldServer).url], check=True)


def test_playing_by_hand(gym, cli):
    server = gym(TextCraftServer)
    printed = cli("play", "--env-url", server.url, "--task", 0, "--json", stdin="get 1 sand\n")
    opening, step = map(json.loads, printed.splitlines())
    assert opening["observation"] == TEXTCRAFT.start(7).observation
    assert (step["observation"], server.games) == ("Got 1 sand", {})
