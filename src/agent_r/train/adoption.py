"""Making a checkpoint of what an outside trainer saved. No pickle is read or kept."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from agent_r.core.errors import AgentRError
from agent_r.models import weights
from agent_r.models.chat_format import ChatFormat
from agent_r.models.settings import ModelSettings

_ADAPTER = ("adapter_config.json", "adapter_model.safetensors")


def adopt(output: Path, parent: ModelSettings, folder: Path) -> None:
    """`output` holds a whole model, or a LoRA adapter for `parent`."""
    adapter = all((output / name).is_file() for name in _ADAPTER)
    if not (adapter or ((output / "config.json").is_file() and any(output.glob("*.safetensors")))):
        raise AgentRError(
            f"train.command saved no model in {output}. It must leave config.json and safetensors "
            f"weights there, as save_pretrained does, or {' and '.join(_ADAPTER)}."
        )
    dtype = weights.choose_dtype(parent, weights.choose_device(parent.device))
    try:
        network = _merged(output, parent, folder, dtype) if adapter else _whole(output, dtype)
    except (OSError, SafetensorError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise AgentRError(f"What train.command saved in {output} does not load. {cause}") from None
    network.save_pretrained(folder)
    has_tokenizer = (output / "tokenizer_config.json").is_file()
    chat = ChatFormat.load(str(output) if has_tokenizer else parent.name, parent.template_args)
    chat.tokenizer.save_pretrained(folder)


def _whole(output: Path, dtype: torch.dtype) -> Any:
    transformers.utils.logging.disable_progress_bar()
    load: Any = transformers.AutoModelForCausalLM.from_pretrained
    network, found = load(
        output,
        dtype=dtype,
        use_safetensors=True,
        output_loading_info=True,
        **weights.NO_REMOTE_CODE,
    )
    if missing := found["missing_keys"]:  # which transformers would fill with random numbers
        raise ValueError(f"It lacks {len(missing)} weights, such as {min(missing)}.")
    return network


def _merged(output: Path, parent: ModelSettings, folder: Path, dtype: torch.dtype) -> Any:
    from peft import PeftModel

    (kept := folder / "adapter").mkdir(parents=True)
    for name in _ADAPTER:
        shutil.copyfile(output / name, kept / name)
    network = weights.load_network(parent.name, torch.device("cpu"), dtype)
    return PeftModel.from_pretrained(network, kept, torch_device="cpu").merge_and_unload()
