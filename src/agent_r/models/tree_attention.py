"""Running a stock transformers model over a tree of tokens laid out as one row.

The linear layers see every token once. Attention is handed to a function of the caller's, which
knows each token's ancestors.
"""

from annotationlib import Format
from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

Attend = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale) -> output, each shaped (1, heads, tokens, width)."""

_FEWEST_UNFUSED_ROWS, _MOST_UNFUSED_KEYS = 48, 1536
_NAME = "agent_r_tree"
_CHANGES_SCORES = ("softcap", "s_aux", "position_bias")


class _Unsupported(Exception):
    pass


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    if "attend" not in options or any(options.get(name) is not None for name in _CHANGES_SCORES):
        raise _Unsupported
    # Query heads that share a key head become extra rows, so keys are never repeated.
    (_, heads, tokens, width), key_heads = query.shape, key.shape[1]
    rows = query.view(key_heads, -1, tokens, width).transpose(1, 2).reshape(1, key_heads, -1, width)
    output = options["attend"](module.layer_idx, rows, key, value, options.get("scaling"))
    by_token = output.reshape(key_heads, tokens, -1).transpose(0, 1)
    return by_token.reshape(1, tokens, heads, -1), None


AttentionInterface.register(_NAME, _attention)


def attend_in_blocks(
    queries: Iterable[Tensor],
    keys: Iterable[Tensor],
    values: Iterable[Tensor],
    masks: Iterable[Tensor],
    scale: float | None,
) -> Tensor:
    blocks = zip(queries, keys, values, masks, strict=True)
    return torch.cat([attend_masked(*block, scale) for block in blocks], dim=2)


def attend_masked(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    # The CPU's fused kernel gains nothing from bfloat16, where plain products run three times as
    # fast. They keep their scores for the backward pass, so long rows stay with the fused kernel.
    unfused = query.shape[2] >= _FEWEST_UNFUSED_ROWS and key.shape[2] <= _MOST_UNFUSED_KEYS
    if unfused and query.dtype == torch.bfloat16 and query.is_cpu:
        scores = torch.baddbmm(mask, query[0], key[0].mT, alpha=scale or query.shape[3] ** -0.5)
        return scores.softmax(dim=-1).bmm(value[0])[None]
    return scaled_dot_product_attention(query, key, value, mask, scale=scale)


def additive_mask(visible: Any, group: int, like: Tensor) -> Tensor:
    """From booleans shaped (..., tokens, keys), with a row for each query head of a group."""
    seen = torch.from_numpy(visible).to(like.device).repeat_interleave(group, dim=-2)
    return like.new_zeros(seen.shape).masked_fill_(~seen, -torch.inf)


def logits_at(
    network: Any, tokens: list[int], positions: list[int], wanted: list[int], attend: Attend
) -> Tensor:
    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=network.device)

    output = network(
        input_ids=tensor(tokens)[None],
        position_ids=tensor(positions)[None],
        logits_to_keep=tensor(wanted),
        use_cache=False,
        attend=attend,
    )
    return output.logits[0]  # type: ignore[no-any-return]


def enable_tree_attention(network: Any, context_tokens: int) -> tuple[int, int, int, int] | None:
    """Switch `network` over, and return its (layers, key heads, width, query heads a key head).

    Returns None, and changes nothing, for an architecture where that would be wrong.
    """
    config = network.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    window = getattr(config, "sliding_window", None) if not layer_types else None
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    parameters = signature(network.forward, annotation_format=Format.STRING).parameters
    if (
        not network._supports_attention_backend
        or getattr(config, "attention_chunk_size", None)
        or "logits_to_keep" not in parameters
        or layer_types - {"full_attention"}
        or (window or context_tokens) < context_tokens
        or rope in ("dynamic", "longrope")  # these depend on the longest sequence in the batch
    ):
        return None

    calls = []

    def record(layer: int, query: Tensor, key: Tensor, value: Tensor, _: float | None) -> Tensor:
        if key.shape != value.shape:
            raise _Unsupported
        calls.append((layer, key.shape[1], key.shape[3], query.shape[2]))
        return query

    before = network.config._attn_implementation
    network.set_attn_implementation(_NAME)
    try:
        with torch.no_grad():
            logits_at(network, [0], [0], [0], record)
    except _Unsupported:
        calls.clear()
    if calls and calls == [(layer, *calls[0][1:]) for layer in range(config.num_hidden_layers)]:
        return (len(calls), *calls[0][1:])
    network.set_attn_implementation(before)
    return None
