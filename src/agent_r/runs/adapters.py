"""One LoRA adapter that turns the base model into a checkpoint.

A checkpoint's own adapter changes its parent, which may be a checkpoint too. Side by side, the two
make an adapter of their summed rank, whose change is exactly the sum of theirs.
"""

import json
import math
import re
from pathlib import Path
from typing import Any

from agent_r.core.errors import AgentRError
from agent_r.models.server_settings import Adapter
from agent_r.runs.files import appearing, file_digest
from agent_r.runs.folder import RunFolder

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_CHECKPOINT = re.compile(r"(?:iteration-\d+|warm-start)-[0-9a-f]{8}")
_NOT_ADDITIVE = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias")


def adapter_of(folder: RunFolder, checkpoint: str) -> Adapter:
    path = _from_base(folder, checkpoint)
    name = f"{checkpoint}-{file_digest(path / _WEIGHTS)[:12]}"
    return Adapter(name, str(path), _config(path)["r"])


def _from_base(folder: RunFolder, checkpoint: str) -> Path:
    own, whole = (folder.checkpoint(checkpoint) / name for name in ("adapter", "adapter-from-base"))
    if whole.exists():
        return whole
    if not (lineage := folder.lineage(checkpoint)) or not (own / _WEIGHTS).exists():
        raise AgentRError(
            f"{folder.checkpoint(checkpoint)} has no LoRA adapter to load into the server. "
            "Unset server.adapters, or train with train.lora_rank in a new folder."
        )
    if not _CHECKPOINT.fullmatch(lineage.parent):
        return own
    parts = [_from_base(folder, lineage.parent), own]
    with appearing(whole) as partial:
        _join(parts, partial)
    return whole


def _join(parts: list[Path], target: Path) -> None:
    import torch
    from safetensors.torch import load_file, save_file

    configs = [_config(part) for part in parts]
    tensors = [load_file(part / _WEIGHTS) for part in parts]
    plain = all(".lora_A." in key or ".lora_B." in key for key in tensors[0])
    plain &= not any(config.get(option) for config in configs for option in _NOT_ADDITIVE)
    if not plain or tensors[0].keys() != tensors[1].keys():
        raise AgentRError(
            f"{parts[1]} cannot be added to its parent's adapter: both must be plain LoRA on the "
            "same layers. Unset server.adapters, or use server.command."
        )
    joined = {
        key: torch.cat([each[key] for each in tensors])
        if ".lora_A." in key
        else torch.cat([each[key] * _scale(of) for each, of in zip(tensors, configs)], 1)  # noqa: B905
        for key in tensors[0]
    }
    rank = sum(config["r"] for config in configs)
    target.mkdir()
    save_file(joined, target / _WEIGHTS)
    config = configs[0] | {"r": rank, "lora_alpha": rank, "use_rslora": False}
    (target / _CONFIG).write_text(json.dumps(config, indent=2))


def _config(adapter: Path) -> Any:
    return json.loads((adapter / _CONFIG).read_bytes())


def _scale(config: Any) -> float:
    rank = math.sqrt(config["r"]) if config.get("use_rslora") else config["r"]
    return float(config["lora_alpha"] / rank)
