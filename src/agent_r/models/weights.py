"""Loading a transformers model onto a device, and telling what it can do."""

import ctypes
import gc
import hashlib
import os
import platform
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.utils.hub import cached_file

from agent_r.core.errors import AgentRError
from agent_r.models.chat_format import cannot_load
from agent_r.models.settings import ModelSettings

NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False, "use_kernels": False}
"""Left to itself, transformers also fetches compiled kernels from the hub, and runs them."""
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(1, device=name).device
    except RuntimeError, AssertionError, ImportError:
        raise AgentRError(f"The device {name!r} is not available. Try model.device=auto.") from None


def choose_dtype(settings: ModelSettings, device: torch.device) -> torch.dtype:
    if settings.dtype != "auto":
        return getattr(torch, settings.dtype)  # type: ignore[no-any-return]
    return torch.bfloat16 if device.type == "cuda" and has_bfloat16(device) else torch.float32


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def load_network(name: str, device: torch.device, dtype: torch.dtype) -> Any:
    transformers.utils.logging.disable_progress_bar()
    if _GLIBC and device.type == "cpu":
        # Fresh pages for every large tensor cost a tenth of the time, so freed ones are kept.
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)
    # Packs differ in length, and oneDNN keeps a kernel for each of the last 1,024 shapes. Strewn
    # over the heap, those stop freed memory from being used again.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")
    if device.type == "cuda":
        # It plans anew for each shape, and hardly any two of our passes have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, device_map=device, **NO_REMOTE_CODE
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise cannot_load(name, error) from None


def release_memory() -> None:
    """Hand back what a model that is no longer used has left, before the next one loads."""
    gc.collect()
    if torch.accelerator.is_available():
        torch.get_device_module().empty_cache()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def identity_of(name: str) -> str:
    """A hub model's revision, or a hash of a folder's weights."""
    folder = Path(name)
    if not folder.is_dir():
        try:
            config = cached_file(name, "config.json")
        except (OSError, ValueError) as error:
            raise cannot_load(name, error) from None
        return f"{name}@{Path(str(config)).parent.name}"
    hashed = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with path.open("rb") as file:
            hashed.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{hashed.hexdigest()}"


def context_of(network: Any, settings: ModelSettings) -> int:
    declared = getattr(network.config.get_text_config(), "max_position_embeddings", None)
    return int(min(filter(None, [declared, settings.context_tokens]), default=8192))
