"""Checkpoints as LoRA adapters on a server that the user runs, and which weights it serves."""

import asyncio

import pytest
import torch
from peft import PeftModel
from support.engines import FakeEngine, adapter_settings
from support.servers import completion
from transformers import AutoModelForCausalLM

from agent_r import AgentRError, Request, Run
from agent_r.core.turns import Message
from agent_r.models.adapters import AdaptedModel
from agent_r.models.settings import ModelSettings
from agent_r.runs.adapters import adapter_of
from agent_r.runs.folder import RunFolder

ENGINES = ["vllm", "sglang"]


@pytest.fixture(scope="module", params=ENGINES)
def finished(request, tiny_model, tmp_path_factory):
    with FakeEngine(request.param, tiny_model) as engine:
        folder = RunFolder(tmp_path_factory.mktemp("run"))
        summary = Run(folder.path, adapter_settings(engine, tiny_model)).loop()
        yield engine, folder, [iteration.checkpoint for iteration in summary.iterations]


def test_each_checkpoint_is_played_under_a_new_name_and_then_unloaded(finished):
    engine, folder, checkpoints = finished
    names = [adapter_of(folder, checkpoint).name for checkpoint in checkpoints]
    assert list(dict.fromkeys(engine.answered)) == [None, *names]
    assert engine.adapters == {}
    assert all(body["chat_template_kwargs"]["enable_thinking"] is False for body in engine.bodies)
    second = folder.iteration(2)
    assert all(second.tree(task).checkpoint.endswith(names[0]) for task in second.tasks("trees"))


def test_the_adapter_that_is_loaded_turns_the_base_into_the_checkpoint(finished, tiny_model):
    engine, folder, checkpoints = finished
    ids = torch.arange(10, 40)[None]
    paths = list(dict.fromkeys(load["lora_path"] for load in engine.loads))
    for checkpoint, path in zip(checkpoints, paths, strict=True):
        base = AutoModelForCausalLM.from_pretrained(tiny_model)
        before = base(ids).logits
        expected = AutoModelForCausalLM.from_pretrained(folder.checkpoint(checkpoint))(ids).logits
        assert (expected - before).abs().max() > 0.01
        torch.testing.assert_close(PeftModel.from_pretrained(base, path)(ids).logits, expected)


def test_a_server_that_was_restarted_is_given_the_adapter_again(finished):
    engine, folder, checkpoints = finished
    adapter = adapter_of(folder, checkpoints[0])
    request = Request(
        (Message("system", "rules"), Message("user", "Goal: craft sugar.")), 1, 1, 9, 0
    )

    async def sample(url):
        model = await AdaptedModel.open(ModelSettings(name="fake", base_url=url), None, adapter)
        restarted.adapters.clear()
        await asyncio.gather(*(model.sample(request) for _ in range(4)))
        await model.close()

    with FakeEngine(engine.kind) as restarted:
        asyncio.run(sample(restarted.url))
    assert (restarted.answered, len(restarted.loads)) == ([adapter.name] * 4, 2)


def test_an_adapter_that_is_refused_is_never_played_as_the_base(finished, tiny_model):
    engine, folder, _ = finished
    with FakeEngine(engine.kind, tiny_model) as narrow:
        narrow.most_rank = 2
        with pytest.raises(AgentRError, match=r"did not load.*too high.*--max-lora-rank 4"):
            Run(folder.path, {"model.base_url": narrow.url, "eval.tasks": "test:2"}).evaluate()
    assert narrow.answered == []


@pytest.mark.parametrize("kind", ENGINES)
def test_a_server_that_takes_no_adapters_is_found_before_searching(kind, tmp_path):
    with FakeEngine(kind, "base") as engine:
        engine.takes_adapters = False
        with pytest.raises(AgentRError, match=r"takes no adapters.*--enable-lora"):
            Run(tmp_path, adapter_settings(engine, "base")).collect()
    assert engine.answered == []


def test_adapters_need_lora_and_a_server_of_a_known_kind(serve, tmp_path):
    with pytest.raises(AgentRError, match="needs vLLM or SGLang"):
        Run(tmp_path, adapter_settings(serve(completion), "fake")).collect()
    with pytest.raises(AgentRError, match=r"Set train\.lora_rank"):
        Run(
            tmp_path, adapter_settings(serve(completion), "fake", **{"train.lora_rank": 0})
        ).collect()


@pytest.mark.parametrize("kind", ENGINES)
def test_other_weights_are_found_before_searching(kind, tmp_path):
    with FakeEngine(kind, "/models/mine") as engine:
        with pytest.raises(AgentRError, match="serves 'fake', not 'other'"):
            Run(tmp_path, adapter_settings(engine, "org/mine", **{"model.name": "other"})).collect()
        with pytest.raises(AgentRError, match="has loaded '/models/mine', not 'org/mine'"):
            Run(tmp_path, adapter_settings(engine, "org/mine")).collect()
        assert engine.answered == []
        same = adapter_settings(engine, "org/mine", **{"server.weights": "/models/mine/"})
        assert Run(tmp_path, same).collect().trees == 2


@pytest.mark.parametrize("kind", ENGINES)
def test_other_weights_under_the_same_name_cannot_go_on_with_a_run(kind, tmp_path):
    with FakeEngine(kind, "org/first") as engine:
        Run(tmp_path, {"model": {"name": "fake", "base_url": engine.url}, "tasks": 40}).collect()
        engine.weights = "org/second"
        with pytest.raises(AgentRError, match=r"org/first.*is now.*org/second"):
            Run(tmp_path, {"tasks": 41}).collect()
