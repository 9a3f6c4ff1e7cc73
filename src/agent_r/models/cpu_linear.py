"""Linear layers through oneDNN.

Torch's default float32 kernel packs the weight matrix again on every call, which dominates when
decoding a few rows, and it leaves AVX-512 unused on AMD processors.
"""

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
        return torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.offset, "none", [], "")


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
