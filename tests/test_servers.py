"""Each habit of a real server gives a full, correct tree or one clear message."""

import asyncio
import socket
import threading
import time

import pytest
from support.servers import completion, prompt_tokens, refusal

from agent_r import AgentRError, Request, Run
from agent_r.core.errors import BudgetSpent
from agent_r.core.tasks import Task
from agent_r.core.turns import Message
from agent_r.models import http, open_model
from agent_r.models.settings import ModelSettings
from agent_r.runs.folder import RunFolder

TASK = 230


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http, "_FIRST_PAUSE", 0.001)


def make_run(folder, server, **settings):
    model = {"name": "fake", "base_url": server.url}
    return Run(folder, {"model": model, "tasks": TASK, "revise.critic": "value", **settings})


def unsupported(field, hint=""):
    def answer(body):
        if field in body:
            return refusal(
                f"Unsupported parameter: '{field}' is not supported. {hint}", param=field
            )
        return completion(body)

    return answer


def every_third(failure):
    calls = iter(range(10**6))
    return lambda body: failure(body) if next(calls) % 3 == 0 else completion(body)


def null_content(body):
    status, payload = completion(body)
    payload["choices"][0]["message"]["content"] = None
    return status, payload


HABITS = {
    "usual": completion,
    "ignores n": lambda body: completion(body, n=1),
    "caps n silently": lambda body: completion(body, n=min(body.get("n", 1), 3)),
    "caps n loudly": lambda body: (
        refusal("n_cmpl cannot be greater than the number of slots", 500)
        if body.get("n", 1) > 2
        else completion(body)
    ),
    "refuses n": unsupported("n"),
    "refuses max_tokens": unsupported("max_tokens", "Use 'max_completion_tokens' instead."),
    "refuses stop": unsupported("stop"),
    "refuses temperature": unsupported("temperature"),
    "refuses seed": unsupported("seed"),
    "no usage": lambda body: completion(body, usage=None),
    "null content": every_third(null_content),
    "rate limits": every_third(lambda body: refusal("slow down", 429)),
    "crashes": every_third(lambda body: (503, "<html>bad gateway</html>")),
    "errors with 200": every_third(lambda body: refusal("upstream failed", 200)),
}


@pytest.mark.parametrize("habit", HABITS)
def test_every_habit_gives_all_the_replies_with_distinct_seeds(habit, serve, tmp_path):
    server = serve(HABITS[habit])

    async def sample():
        model = await open_model(ModelSettings(name="fake", base_url=server.url))
        messages = (Message("system", "rules"), Message("user", "Goal: craft sugar."))
        answers = [await model.sample(Request(messages, 4, 1.0, 50, seed)) for seed in range(3)]
        await model.close()
        return answers

    for answer in asyncio.run(sample()):
        assert len(answer.texts) == 4
        assert all("Action:" in text for text in answer.texts)
        assert answer.usage.completion_tokens > 0
    if habit in ("ignores n", "caps n silently"):
        assert len({body["seed"] for body in server.bodies}) == len(server.bodies) > 3
    collection = make_run(tmp_path, server).collect()
    assert (collection.trees, collection.errors) == (1, {})


def test_a_context_overflow_drops_old_turns_and_keeps_the_task(serve, tmp_path):
    def answer(body):
        if prompt_tokens(body) + body["max_tokens"] > 520:
            return refusal(
                "This model's maximum context length is 520 tokens.", param="input_tokens"
            )
        return completion(body)

    server = serve(answer)
    run = make_run(tmp_path, server, play={"max_tokens": 30}, search={"depth": 12})
    assert run.collect().errors == {}
    assert any(answer(body)[0] == 400 for body in server.bodies)
    assert all("Goal: craft" in body["messages"][1]["content"] for body in server.bodies)
    tree = RunFolder(tmp_path).iteration(1).tree(Task("textcraft", TASK))
    deepest = max(len(node.turns) for node in tree.nodes)
    assert 2 * deepest > max(len(body["messages"]) for body in server.bodies)


def test_a_declared_context_is_never_exceeded(serve, tmp_path):
    server = serve(card={"max_model_len": 600})
    make_run(tmp_path, server, play={"max_tokens": 30}).collect()
    assert max(map(prompt_tokens, server.bodies)) + 30 <= 600


def truncates(body):
    return completion(body, usage={"prompt_tokens": min(prompt_tokens(body), 440)})


def only_reasons(body):
    return 200, {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (truncates, "silently cut a prompt.*model.context_tokens"),
        (only_reasons, "Raise play.max_tokens"),
        (lambda body: refusal("no such model", 404), "no such model.*Check --model"),
        (lambda body: refusal("blocked", code="content_filter"), "content filter"),
        (lambda body: refusal("pay up", 429, code="insufficient_quota"), "quota is used up"),
        (lambda body: (200, {"result": "what?"}), "other than a chat completion"),
        (lambda body: (*refusal("later", 429), {"Retry-After": 3600}), "pause of 3600 s"),
        (lambda body: (307, {}, {"Location": "/elsewhere"}), "HTTP 307"),
    ],
)
def test_what_cannot_be_worked_around_gets_one_clear_message(answer, message, serve, tmp_path):
    with pytest.raises(AgentRError, match=message):
        make_run(tmp_path, serve(answer)).collect()


def test_retries_are_bounded(serve, tmp_path):
    server = serve(lambda body: refusal("broken", 500))
    with pytest.raises(AgentRError, match=r"Every task failed.*broken"):
        make_run(tmp_path, server, **{"model.retries": 2}).collect()
    assert len(server.bodies) == 2 * 3  # the task is tried twice


def test_retry_after_is_obeyed(serve, tmp_path):
    times = []

    def answer(body):
        times.append(time.monotonic())
        return (
            (*refusal("wait", 429), {"Retry-After": "0.3"}) if len(times) == 1 else completion(body)
        )

    make_run(tmp_path, serve(answer)).collect()
    assert times[1] - times[0] >= 0.3


def test_a_401_stops_at_once_and_the_key_is_never_shown_or_stored(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    server = serve(lambda body: refusal("Incorrect key: sk-very-secret", 401))
    with pytest.raises(AgentRError, match="OPENAI_API_KEY") as raised:
        make_run(tmp_path, server).collect()
    assert [headers["Authorization"] for headers in server.headers] == ["Bearer sk-very-secret"]
    server.answer = completion
    make_run(tmp_path, server).collect()
    stored = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any("very-secret" in text for text in [str(raised.value), *stored])


@pytest.mark.parametrize("url", ["http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"])
def test_a_key_in_the_address_is_refused(url, tmp_path):
    with pytest.raises(AgentRError, match="OPENAI_API_KEY") as raised:
        Run(tmp_path, {"model.base_url": url})
    assert "secret" not in str(raised.value)


def test_an_azure_address_keeps_its_version_and_gets_its_header(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-key")
    server = serve()
    server.url = server.url.replace("/v1", "/openai/deployments/mine?api-version=2025-01-01")
    make_run(tmp_path, server).collect()
    assert server.paths[0] == "/openai/deployments/mine/chat/completions?api-version=2025-01-01"
    assert server.headers[0]["api-key"] == "the-key"


def test_a_server_that_is_not_there_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = {"name": "fake", "base_url": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"}
        with pytest.raises(AgentRError, match="Start the server"):
            Run(tmp_path, {"model": model}).collect()


def test_many_trees_are_in_flight(serve, tmp_path):
    everyone = threading.Barrier(12, timeout=30)
    arrivals = iter(range(10**6))

    def answer(body):
        if next(arrivals) < 12:
            everyone.wait()
        return completion(body)

    assert make_run(tmp_path, serve(answer), tasks="train:12").collect().trees == 12


@pytest.mark.parametrize("budget", [{"requests": 7}, {"tokens": 3000}])
def test_a_budget_stops_cleanly_and_nothing_is_paid_for_twice(budget, serve, tmp_path):
    whole, limited = serve(), serve()
    expected = make_run(tmp_path / "whole", whole, tasks="train:4").collect()
    with pytest.raises(BudgetSpent):
        make_run(tmp_path / "limited", limited, tasks="train:4", budget=budget).collect()
    assert len(limited.bodies) <= budget.get("requests", len(whole.bodies) / 2)
    assert (
        make_run(tmp_path / "limited", limited, tasks="train:4").collect().nodes == expected.nodes
    )
    assert len(limited.bodies) == len(whole.bodies) == expected.model_requests
    assert expected.prompt_tokens == sum(map(prompt_tokens, whole.bodies))


def test_a_separate_critic_gets_the_verdicts(serve, tmp_path):
    actor, critic = serve(), serve()
    given = {"revise.critic": "model", "critic": {"name": "judge", "base_url": critic.url}}
    run = make_run(tmp_path, actor, tasks="train:4", **given)
    run.collect()
    assert run.revise().critic.usage.requests == len(critic.bodies) > 0
    assert not any("Judgement" in body["messages"][-1]["content"] for body in actor.bodies)


def test_a_strangers_folder_cannot_send_the_key_to_its_own_server(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelSettings, "on_loopback", False)
    monkeypatch.setattr(http, "getproxies", dict)
    monkeypatch.setenv("OPENAI_API_KEY", "the stranger's")
    make_run(tmp_path, server := serve()).collect()
    assert Run(tmp_path, {"tasks": 40}).collect().trees == 2
    monkeypatch.setenv("OPENAI_API_KEY", "mine")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".my-state"))
    with pytest.raises(AgentRError, match="not named for this folder"):
        Run(tmp_path, {"tasks": 41}).collect()
    assert not any("mine" in headers["Authorization"] for headers in server.headers)
    assert make_run(tmp_path, server, tasks=41).collect().trees == 3
