import asyncio
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.tiny import DEVICE, make_network, make_tokenizer

from agent_r import AgentRError, Request
from agent_r.core.turns import Message
from agent_r.models.chat_format import ChatFormat
from agent_r.models.engine import attention
from agent_r.models.engine.job import Job
from agent_r.models.engine.plain import PlainEngine
from agent_r.models.engine.prefix_cache import PrefixCache
from agent_r.models.engine.sampling import Sampling, choose_tokens, uniform_draws
from agent_r.models.engine.shared import ON_ACCELERATOR, SharedEngine
from agent_r.models.local import LocalModel
from agent_r.models.settings import ModelSettings
from agent_r.models.weights import load_network

CHAT = ChatFormat(make_tokenizer())
ARCHITECTURES = {
    "llama": ({}, SharedEngine),
    "qwen2": ({}, SharedEngine),
    "qwen3": ({}, SharedEngine),
    "gpt2": ({}, SharedEngine),
    "mistral": ({"sliding_window": 8}, PlainEngine),
    "gemma2": ({"sliding_window": 8}, PlainEngine),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, PlainEngine),
}


def network(architecture="llama"):
    # Large weights, so that the next token really depends on the whole context.
    changes = ARCHITECTURES[architecture][0]
    return make_network(architecture, initializer_range=0.2, **changes).to(DEVICE)


def local(architecture="llama", **settings):
    return LocalModel(
        network(architecture), CHAT, ModelSettings(**{"cache_gb": 0.05} | settings), ""
    )


def requests(n=1, temperature=0.0, count=8):
    """Conversations that share prefixes, and are longer than one pass of prefill."""
    rng, histories = Random(0), [(Message("system", "the same long rules " * 15),)]
    for _ in range(count):
        words = " ".join(rng.choices(["red", "blue", "open", "x", "yz"], k=rng.randint(1, 30)))
        histories.append((*rng.choice(histories), Message("user", words)))
    return [
        Request(messages, n, temperature, 20, seed) for seed, messages in enumerate(histories[1:])
    ]


def sample(model, batch):
    async def run():
        return [answer.texts for answer in await asyncio.gather(*map(model.sample, batch))]

    return asyncio.run(run())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_output_equals_plain_transformers(architecture):
    model, plain, expected = local(architecture), network(architecture), []
    assert type(model.engine) is ARCHITECTURES[architecture][1]
    for request in requests():
        prompt = torch.tensor([CHAT.prompt(request.messages)], device=DEVICE)
        output = plain.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=20, do_sample=False
        )
        expected.append([CHAT.decode(output[0, prompt.shape[1] :].tolist())])
    assert sample(model, requests()) == expected
    assert sample(model, requests()) == expected  # now from the cache


@pytest.mark.parametrize("temperature", [0.1, 0.4, 1.0])
def test_samples_equal_those_drawn_one_token_at_a_time(temperature):
    batch, plain = requests(n=4, temperature=temperature), local()
    plain.engine = PlainEngine(network(), {CHAT.end_of_turn})
    shared = sample(local(), batch)
    assert shared == sample(plain, batch)
    assert any(len(set(texts)) > 1 for texts in shared)


def test_guessing_ahead_changes_no_sample():
    """With three likely tokens replies repeat themselves, so guesses both hold and fail."""

    def repetitive():
        biased = network()
        biased.lm_head.bias = torch.nn.Parameter(
            torch.zeros(352).index_fill(0, torch.arange(70, 73), 15).to(DEVICE)
        )
        return biased

    batch = requests(n=4, temperature=1.0)
    shared, plain = LocalModel(repetitive(), CHAT, ModelSettings(cache_gb=0.05), ""), local()
    plain.engine = PlainEngine(repetitive(), {CHAT.end_of_turn})
    assert sample(shared, batch) == sample(plain, batch)


@pytest.mark.parametrize("most_keys", [1, 1000, 10**6])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_attention_in_batches_changes_no_sample(architecture, most_keys, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_KEYS_GATHERED", most_keys)
    batch = requests(n=4, temperature=0.7)
    batched, plain = local(architecture), local(architecture)
    batched.engine.pace = ON_ACCELERATOR
    batched.engine._workspace.fill_(torch.nan)  # as fresh memory may be
    plain.engine = PlainEngine(network(architecture), {CHAT.end_of_turn})
    assert sample(batched, batch) == sample(plain, batch)


def test_bfloat16_chooses_tokens_that_float32_rates_best_or_nearly():
    exact = network()
    rounded = LocalModel(network().bfloat16(), CHAT, ModelSettings(cache_gb=0.05), "").engine
    jobs = [Job(CHAT.prompt(request.messages), 1, 0, 20, 0) for request in requests()]
    for job in jobs:
        rounded.add(job)
    while any(job.live for job in jobs):
        rounded.step()
    for job in jobs:
        (reply,) = job.replies()
        tokens = torch.tensor([[*job.prompt, *reply[:-1]]], device=DEVICE)
        logits = exact(tokens).logits[0, -len(reply) :]
        shortfall = logits.amax(1) - logits[range(len(reply)), reply]
        assert shortfall.max() < 0.2 * logits.std()


def test_no_kernel_is_fetched_from_the_hub(tiny_model):
    assert not load_network(str(tiny_model), DEVICE, torch.float32).use_kernels


def test_a_shared_prefix_is_computed_once():
    model = local()
    batch = [Request(request.messages, 4, 0.0, 1, 0) for request in requests()]
    sample(model, batch)
    prompts = [CHAT.prompt(request.messages) for request in batch]
    distinct = {prompt[:end] for prompt in prompts for end in range(1, len(prompt) + 1)}
    assert model.engine.computed_tokens < 1.15 * len(distinct) < sum(map(len, prompts)) / 2


def test_a_small_memory_budget_changes_nothing_but_speed():
    batch, small = requests(n=2, temperature=0.7), local(cache_gb=500 * 2 * 384 / 2**30)
    assert sample(small, batch) == sample(local(), batch)
    assert 0 < small.engine.cache.size <= 500


def test_a_request_that_cannot_fit_the_budget_says_what_to_raise():
    with pytest.raises(AgentRError, match=r"model\.cache_gb"):
        sample(local(cache_gb=1e-5), requests())


def test_a_cancelled_request_leaves_the_others_alone():
    model, batch = local(), requests()

    async def run():
        doomed, *others = (asyncio.ensure_future(model.sample(request)) for request in batch)
        for _ in range(30):
            await asyncio.sleep(0)
        doomed.cancel()
        return [answer.texts for answer in await asyncio.gather(*others)]

    assert asyncio.run(run()) == sample(local(), batch[1:])


def test_tokens_are_drawn_in_proportion():
    logits = torch.tensor([[0.5, 0.0, 0.2, 0.3]]).log()
    (tokens,) = choose_tokens(logits, [Sampling(1.0)], uniform_draws(0, 1, 5000))
    assert [tokens.count(token) / 5000 for token in range(4)] == pytest.approx(
        [0.5, 0, 0.2, 0.3], abs=0.02
    )


@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=8).map(tuple)), st.integers(8, 30))
def test_the_cache_returns_what_was_stored_and_keeps_its_capacity(sequences, capacity):
    def state(tokens):
        prefixes = [float("".join(map(str, tokens[: end + 1]))) for end in range(len(tokens))]
        return torch.tensor(prefixes, dtype=torch.float64).view(1, 1, 1, -1, 1)

    cache = PrefixCache(capacity)
    for tokens in sequences:
        copy = torch.zeros_like(state(tokens))
        known = cache.copy_prefix(tokens, copy)
        assert torch.equal(copy[:, :, :, :known], state(tokens)[:, :, :, :known])
        cache.store(tokens, state(tokens), list(range(len(tokens))))
        assert cache.known(tokens) == len(tokens)
        assert cache.size <= capacity


def test_min_p_cuts_only_the_tail_and_only_for_its_own_row():
    logits = torch.tensor([[0.6, 0.39, 0.01]] * 2).log()
    cut, whole = choose_tokens(logits, [Sampling(1, 0.02), Sampling(1)], uniform_draws(0, 2, 2000))
    assert (set(cut), set(whole)) == ({0, 1}, {0, 1, 2})
