"""Linear layers through oneDNN.

Torch's default float32 kernel packs the weight matrix again on every call, which dominates when
decoding a few rows, and it leaves AVX-512 unused on AMD processors.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 64


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self.offset = None if linear.bias is None else linear.bias.detach()

    def forward(self, rows: Tensor) -> Any:
        return _linear(rows, self.packed, self.offset)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(rows, weight)
        return _linear(rows, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (rows, weight), (for_rows, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        outputs, inputs = gradient.reshape(-1, len(weight)), rows.reshape(-1, weight.shape[1])
        return (
            _linear(gradient, weight.T) if for_rows else None,
            _linear(outputs.T, inputs.T) if for_weight else None,
        )


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _trained_forward(layer: nn.Linear, rows: Tensor) -> Any:
    if not rows.numel():  # which is what an unchosen expert gets, and oneDNN cannot sum over
        return nn.Linear.forward(layer, rows)
    product = _Product.apply(rows, layer.weight)
    return product if layer.bias is None else product + layer.bias


def default_kernel_is_slow() -> bool:
    features = torch.cpu.get_capabilities()
    is_amd = features.get("sse4a")
    return bool(torch.backends.mkldnn.is_available() and is_amd and features.get("avx512_f"))


def train_linear_layers(network: nn.Module) -> None:
    """For float32 on the CPU. The layers keep their parameters."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_trained_forward, layer)  # type: ignore[method-assign]


def pack_linear_layers(network: nn.Module) -> None:
    """For inference only: the layers lose their parameters."""
    features = torch.cpu.get_capabilities()
    if not (torch.backends.mkldnn.is_available() and features.get("avx2")):
        return
    dtypes = [torch.float32] + [torch.bfloat16] * bool(features.get("avx512_bf16"))
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and child.weight.is_cpu and child.weight.dtype in dtypes:
                setattr(parent, name, _PackedLinear(child))
