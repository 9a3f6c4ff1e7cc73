"""Tiny real transformers, with chat templates that have the habits of well-known families."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from agent_r.models.weights import choose_device

DEVICE = choose_device("auto")
_EACH = "{% for m in messages %}"
_ALTERNATE = (
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
)
# name: (template, the token that ends a turn, the tokenizer's EOS)
TEMPLATES = {
    # A default system message, and a newline after the end token that is never generated.
    "smollm2": (
        "{% if messages[0].role != 'system' %}<|go|>system\nBe kind.<|stop|>\n{% endif %}"
        + _EACH
        + "<|go|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|go|>assistant\n{% endif %}",
        "<|stop|>",
        "<|stop|>",
    ),
    # Its own BOS, today's date, trimmed content, and an end of turn that is not the EOS.
    "llama3": (
        "{{ bos_token }}Date: {{ strftime_now('%d %b %Y') }}"
        + _EACH
        + "<|go|>{{ m.role }}\n\n{{ m.content | trim }}<|stop|>{% endfor %}"
        "{% if add_generation_prompt %}<|go|>assistant\n\n{% endif %}",
        "<|stop|>",
        "</s>",
    ),
    # The prompt ends with an empty think block that earlier turns lack.
    "qwen3": (
        _EACH + "<|go|>{{ m.role }}\n"
        "{% if loop.last and m.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}"
        "{{ m.content }}<|stop|>\n{% endfor %}{% if add_generation_prompt %}<|go|>assistant\n"
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}",
        "<|stop|>",
        "<|stop|>",
    ),
    # No system role, strict alternation, and another name for the assistant.
    "gemma": (
        "{{ bos_token }}{% if messages[0].role == 'system' %}"
        "{{ raise_exception('no system role') }}{% endif %}"
        + _EACH
        + _ALTERNATE
        + "<|go|>{{ 'model' if m.role == 'assistant' else m.role }}\n"
        "{{ m.content | trim }}<|stop|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|go|>model\n{% endif %}",
        "<|stop|>",
        "</s>",
    ),
    # The system text moves to the last user turn, and vanishes when a reply is last.
    "mistral": (
        "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
        "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
        + _ALTERNATE
        + "{% if m.role == 'user' %}[INST]{% if loop.last %}{{ system }}\n\n{% endif %}"
        "{{ m.content }}[/INST]{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}",
        "</s>",
        "</s>",
    ),
}
_WORDS = "Action: open red green blue pink grey doors sign locked opened system user assistant"


def make_tokenizer(family="smollm2"):
    """Byte-level, with pad equal to EOS, and a BOS that plain encoding adds."""
    template, _, eos = TEMPLATES[family]
    special = ["<s>", "</s>", "<|go|>", "<|stop|>", "[INST]", "[/INST]"]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([_WORDS, *_WORDS.split()], trainer)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token=eos, pad_token=eos, chat_template=template
    )


def make_network(architecture="llama", **changes):
    sizes = {
        "vocab_size": 352,
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 12,
        "max_position_embeddings": 2048,
        "bos_token_id": 0,
        "eos_token_id": 3,
        "pad_token_id": 3,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **sizes | changes)
    return AutoModelForCausalLM.from_config(config).eval()


def save_model(folder, family="smollm2", architecture="llama", **changes):
    make_network(architecture, **changes).save_pretrained(folder)
    make_tokenizer(family).save_pretrained(folder)
    return str(folder)
