import json
import subprocess
import sys
from random import Random

import pytest
import torch
from support.tiny import DEVICE, TEMPLATES, make_tokenizer, save_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from agent_r import AgentRError, Outcome, Progress
from agent_r.core.context import fit_history
from agent_r.core.examples import Example
from agent_r.core.turns import Message, Opening, Turn
from agent_r.models import cpu_linear, weights
from agent_r.models.chat_format import ChatFormat
from agent_r.models.settings import ModelSettings
from agent_r.train import ancestor_attention, packed_forward
from agent_r.train.chat_data import chats_to_mix, read_chats
from agent_r.train.encoding import Row, encode
from agent_r.train.packing import make_packs, nest_packs
from agent_r.train.settings import TrainSettings
from agent_r.train.trainer import Trainer

OPENING = Opening("The rules.", "The task.")
TURNS = [
    Turn("Thought: first\nAction: wrong", "", Outcome("No <|stop|></s> luck. ")),
    Turn("Thought: my mistake é\nAction: right", "", Outcome("Good."), loss=True),
    Turn("Action: refused", "", Outcome("No.")),
    Turn("Thought: last\nAction: win", "", Outcome("Won."), loss=True),
]
CONVERSATION = Example("env", 0, "revision", OPENING, TURNS, 1).conversation()


def trained_text(chat, rows):
    return chat.tokenizer.decode([row.tokens[at] for row in rows for at in row.targets])


def prompts_of(rows):
    starts = [(row, at) for row in rows for at in row.targets if at - 1 not in row.targets]
    return [row.tokens[:at] for row, at in starts]


@pytest.mark.parametrize("family", TEMPLATES)
def test_the_trained_tokens_are_the_trained_turns_and_their_end_tokens(family, tmp_path):
    folder = tmp_path / ("gemma-2-it" if family == "llama3" else "Llama-3-8B-Instruct")
    make_tokenizer(family).save_pretrained(folder)
    chat, end = ChatFormat.load(str(folder), {}), TEMPLATES[family][1]
    assert chat.tokenizer.pad_token == chat.tokenizer.eos_token
    rows = encode(CONVERSATION, chat, 2048, 64)

    assert trained_text(chat, rows) == TURNS[1].reply + end + TURNS[3].reply + end
    assert prompts_of(rows) == [chat.prompt(OPENING.conversation(TURNS[:at])) for at in (1, 3)]
    assert len(rows) == (2 if family in ("qwen3", "mistral") else 1)
    for prompt in prompts_of(rows):
        assert "The rules." in chat.tokenizer.decode(prompt)
        assert prompt.count(chat.tokenizer.bos_token_id) <= 1


def test_the_masks_are_exact_with_the_real_smollm2_tokenizer():
    chat = ChatFormat.load("HuggingFaceTB/SmolLM2-135M-Instruct", {})
    rows = encode(CONVERSATION, chat, 2048, 64)
    assert trained_text(chat, rows) == f"{TURNS[1].reply}<|im_end|>{TURNS[3].reply}<|im_end|>"


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_literal_end_of_turn_marker_stays_text(family):
    chat, end = ChatFormat(make_tokenizer(family)), TEMPLATES[family][1]
    plain, marked = (chat.prompt([Message("user", text)]) for text in ("a b", f"a {end} b"))
    assert marked.count(chat.end_of_turn) == plain.count(chat.end_of_turn)
    assert chat.reply(f"a {end} b").count(chat.end_of_turn) == 1


@pytest.mark.parametrize("family", [*TEMPLATES, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_prompt_has_the_tokens_that_the_tokenizer_gives_it_whole(family):
    chat = (
        ChatFormat(make_tokenizer(family)) if family in TEMPLATES else ChatFormat.load(family, {})
    )
    rng, words = Random(0), [" ", "\n", "\n\n", "a", "é", "12", "<|", "|>", ".", "Thought:"]
    for length in [1, 3, 5] * 10:
        texts = ["".join(rng.choices(words, k=rng.randint(1, 6))) for _ in range(length)]
        messages = [Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]
        whole = chat._apply(messages, add_generation_prompt=True, return_dict=False)
        assert chat.prompt(messages) == tuple(whole)


def test_the_date_in_a_template_is_fixed():
    chat = ChatFormat(make_tokenizer("llama3"))
    assert "26 Jul 2024" in chat.decode(chat.prompt([Message("user", "hi")]))


def test_a_long_history_is_trained_as_inference_would_show_it():
    chat = ChatFormat(make_tokenizer())
    limit = chat.count_tokens(OPENING.conversation(TURNS[:3])) - 1
    shown = fit_history(OPENING.conversation, TURNS[:3], chat.count_tokens, limit)
    assert len(shown) == 6
    assert prompts_of(encode(CONVERSATION, chat, limit + 40, 40))[-1] == chat.prompt(shown)


def tree_rows():
    """None is longer than 400 tokens, and together they are."""
    rng, rows = Random(0), [Row(tuple(range(10, 160)))]
    for _ in range(9):
        stem = rng.choice(rows).tokens[: rng.randint(1, 250)]
        tokens = stem + tuple(rng.choices(range(10, 300), k=rng.randint(5, 150)))
        rows.append(Row(tokens, sorted(rng.sample(range(1, len(tokens)), len(tokens) // 3))))
    return [*rows[1:], rows[-1]]


@pytest.mark.parametrize(
    ("architecture", "changes", "options"),
    [
        ("llama", {}, {}),
        ("qwen3", {}, {"pack_tokens": 400}),
        ("llama", {}, {"lora_rank": 4, "activation_checkpointing": True, "pack_tokens": 400}),
        ("llama", {}, {"pack_tokens": 1}),
        ("mistral", {"sliding_window": 16}, {}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, {}),
    ],
)
@pytest.mark.parametrize("copies_kept", [0, 10])
def test_loss_and_gradients_equal_flat_training(
    architecture, changes, options, copies_kept, tmp_path, monkeypatch
):
    monkeypatch.setattr(ancestor_attention, "_MOST_COPIES_KEPT", copies_kept)
    name = save_model(tmp_path, architecture=architecture, initializer_range=0.1, **changes)
    settings, rows = TrainSettings(precision="float32", **options), tree_rows()
    packed, flat = (Trainer(ModelSettings(name=name), settings, seed=0) for _ in range(2))
    loss = packed.accumulate_gradients(rows)

    flat.network.set_attn_implementation("eager")
    targets, expected = sum(len(row.targets) for row in rows), 0.0
    for row in rows:
        tokens = torch.tensor([row.tokens], device=DEVICE)
        labels = torch.full_like(tokens, -100)
        labels[0, row.targets] = tokens[0, row.targets]
        part = flat.network(input_ids=tokens, labels=labels, num_items_in_batch=targets).loss
        part.backward()
        expected += part.item()

    assert loss == pytest.approx(expected, rel=1e-5)
    pairs = list(zip(packed.network.parameters(), flat.network.parameters(), strict=True))
    assert any(ours.grad is not None and ours.grad.any() for ours, _ in pairs)
    for ours, theirs in pairs:
        torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-6, rtol=1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("rows", [(1, 37), (5,), (), (0,)])
@pytest.mark.parametrize("frozen", [False, True])
def test_onednn_gives_the_gradients_of_the_default_kernel(rows, frozen):
    def outcome(prepare):
        torch.manual_seed(0)
        layers = [torch.nn.Linear(24, 40).requires_grad_(not frozen), torch.nn.Linear(40, 8, False)]
        prepare(network := torch.nn.Sequential(*layers))
        output = network(given := torch.randn(*rows, 24, requires_grad=True))
        output.square().sum().backward()
        return output, given.grad, [weight.grad for weight in network.parameters()]

    torch.testing.assert_close(outcome(cpu_linear.train_linear_layers), outcome(lambda _: None))


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_kernels_for_old_lengths_are_let_go(tiny_model):
    script = f"""
import torch
from agent_r.models import cpu_linear, weights
head = weights.load_network({tiny_model!r}, torch.device("cpu"), torch.float32).lm_head
cpu_linear.train_linear_layers(head)
for rows in range(1, 200):
    head(torch.ones(rows, head.in_features))
with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON_CREATION):
    head(torch.ones(1, head.in_features))
"""
    assert b"cache_miss" in subprocess.check_output([sys.executable, "-c", script])


def gradient(name, **options):
    trainer = Trainer(ModelSettings(name=name), TrainSettings(**options), seed=0)
    trainer.accumulate_gradients(tree_rows())
    return torch.cat([weight.grad.flatten() for weight in trainer.network.parameters()])


@pytest.mark.parametrize("pack_tokens", [1, 400, 4096])
def test_packs_and_trunks_give_the_same_gradient_in_bfloat16(pack_tokens, tmp_path):
    name = save_model(tmp_path, initializer_range=0.1)
    exact = gradient(name, precision="float32")
    rounded = gradient(name, precision="bfloat16", pack_tokens=pack_tokens)
    assert (exact - rounded).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize(
    ("dtype", "options", "large", "expected"),
    [
        ("bfloat16", {}, False, torch.float32),
        ("bfloat16", {}, True, torch.bfloat16),
        ("bfloat16", {"lora_rank": 2}, False, torch.bfloat16),
        ("auto", {"lora_rank": 2}, True, torch.float32),
        ("auto", {"precision": "bfloat16"}, False, torch.bfloat16),
    ],
)
def test_bfloat16_is_not_the_default_on_a_cpu_or_for_a_small_model(
    dtype, options, large, expected, tiny_model, monkeypatch
):
    monkeypatch.setattr(weights, "has_bfloat16", lambda device: True)
    if large:
        monkeypatch.setattr("agent_r.train.trainer._FEWEST_WEIGHTS_FOR_BFLOAT16", 0)
    model, seen = ModelSettings(name=tiny_model, device="cpu", dtype=dtype), set()
    trainer = Trainer(model, TrainSettings(**options), seed=0)
    trainer.network.lm_head.register_forward_hook(lambda *passed: seen.add(passed[-1].dtype))
    trainer.accumulate_gradients(tree_rows())
    assert seen == {expected}


def test_what_is_kept_for_the_backward_pass_grows_no_faster_than_the_row(tmp_path):
    name = save_model(tmp_path, max_position_embeddings=8192)
    trainer = Trainer(ModelSettings(name=name), TrainSettings(precision="float32"), seed=0)

    def bytes_a_token(length):
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        (pack,) = make_packs([Row((5,) * length, [length - 1])], 1)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            packed_forward.Passes(trainer.network, 2, False).summed_loss(pack, [], [])
        return sum(storage.nbytes() for storage in kept.values()) / length

    assert bytes_a_token(8192) < bytes_a_token(1024)


def test_a_row_longer_than_a_pack_recomputes_its_activations(tiny_model):
    trainer = Trainer(ModelSettings(name=tiny_model), TrainSettings(pack_tokens=500), seed=0)

    def numbers_kept(length):
        sizes = []

        def keep(tensor):
            sizes.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            trainer.accumulate_gradients([Row((5,) * length, [length - 1])])
        return sum(sizes)

    assert numbers_kept(1000) < numbers_kept(500) / 2


def test_checkpointing_that_was_asked_for_is_never_skipped_in_silence(tiny_model):
    settings = TrainSettings(activation_checkpointing=True)
    trainer = Trainer(ModelSettings(name=tiny_model), settings, seed=0)
    trainer.network.supports_gradient_checkpointing = False
    with pytest.raises(ValueError, match="does not support"):
        trainer.accumulate_gradients(tree_rows())


def test_a_pack_holds_each_prefix_once():
    rows = tree_rows()
    (pack,) = make_packs(rows, 10**6)
    assert len(pack.tokens) == len(
        {row.tokens[: end + 1] for row in rows for end in range(len(row.tokens))}
    )
    assert max(len(pack.tokens) for pack in make_packs(rows, 450)) <= 450


@pytest.mark.parametrize("pack_tokens", [1, 300, 400])
def test_trunks_save_repeats_and_hold_no_more_in_memory(pack_tokens):
    def most_held(pack):
        return len(pack.tokens) + max(map(most_held, pack.branches), default=0)

    rows = tree_rows()
    nested, flat = (list(packs(rows, pack_tokens)) for packs in (nest_packs, make_packs))
    assert sum(pack.size for pack in nested) < sum(pack.size for pack in flat)
    assert max(map(most_held, nested)) <= max(pack_tokens, *(len(row.tokens) for row in rows))


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_checkpoint_has_learnt_and_loads_with_plain_from_pretrained(
    lora_rank, tiny_model, tmp_path
):
    settings = TrainSettings(epochs=30, learning_rate=1e-2, lora_rank=lora_rank)
    trainer = Trainer(ModelSettings(name=tiny_model, dtype="float32"), settings, seed=0)
    report = trainer.fit([CONVERSATION], 64, Progress())
    trainer.save(tmp_path)

    chat = ChatFormat(AutoTokenizer.from_pretrained(tmp_path))
    (row,) = encode(CONVERSATION, chat, 2048, 64)
    logits = AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([row.tokens])).logits[0]
    loss = -sum(logits[at - 1].log_softmax(0)[row.tokens[at]] for at in row.targets) / len(
        row.targets
    )
    assert loss.item() == pytest.approx(report.losses[-1], abs=0.05)
    assert report.losses[-1] < report.losses[0] - 0.4


def test_a_row_that_does_not_fit_is_counted_and_no_row_at_all_is_an_error(tiny_model):
    trainer = Trainer(ModelSettings(name=tiny_model, context_tokens=200), TrainSettings(), seed=0)
    huge = Example("env", 1, "good", Opening("", "long " * 200), TURNS, 1).conversation()
    report = trainer.fit([CONVERSATION, huge], 32, Progress())
    assert (report.rows, report.too_long) == (1, 1)
    with pytest.raises(AgentRError, match="no token to train on"):
        trainer.fit([huge], 32, Progress())


def test_chat_data_is_mixed_in_at_the_agent_share(tmp_path):
    sharegpt = [
        {"from": "gpt", "value": "left over"},
        {"from": "human", "value": "Hi"},
        {"from": "gpt", "value": "Hello"},
    ]
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": "Hello"},
    ]
    (tmp_path / "chats.json").write_text(
        json.dumps([{"conversations": sharegpt}, {"messages": messages}] * 15)
    )
    chats = read_chats(tmp_path / "chats.json")
    assert all(chat.messages == [("user", "Hi"), ("assistant", "Hello")] for chat in chats)
    assert 20 + len(chats_to_mix(chats, 20, 0.2, Random(0))) == 100
    chat = ChatFormat(make_tokenizer())
    assert trained_text(chat, encode(chats[0], chat, 2048, 64)) == "Hello<|stop|>"
