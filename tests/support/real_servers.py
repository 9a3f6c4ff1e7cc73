"""Real inference servers, started on loopback."""

import json
import time
import urllib.request
from contextlib import contextmanager

from agent_r.core.processes import Process
from agent_r.models.managed import free_port


@contextmanager
def running(*command):
    """Yields the base URL once the server is healthy."""
    port, deadline = free_port(), time.monotonic() + 180
    with Process([*command, "--host", "127.0.0.1", "--port", port]) as process:
        while not _healthy(port):
            if process.status is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{process.last_lines()}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"


def transformers_serve(model):
    return running("transformers", "serve", model, "--device", "cpu")


def _healthy(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
    except OSError:
        return False


def write_gguf(name, path):
    """A SmolLM2 checkpoint for llama.cpp, in Q8_0. Its own converter is in no package."""
    import gguf
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids, kinds = range(config.vocab_size), gguf.TokenType
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    control = set(tokenizer.added_tokens_decoder)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([kinds.CONTROL if id_ in control else kinds.NORMAL for id_ in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for source, parameter in network.named_parameters():
        weight = parameter.detach().float()
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs, where transformers rotates the two halves.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        target = names.get_name(source, try_suffixes=[".weight"])
        if weight.ndim == 2:
            writer.add_tensor(target, gguf.quantize(weight.numpy(), q8), raw_dtype=q8)
        else:
            writer.add_tensor(target, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
