"""A server that the run starts and stops, or one that it loads adapters into."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from pydantic import PositiveFloat, PositiveInt, field_validator

from agent_r.core.section import Section

HOST = "127.0.0.1"
PRESETS = {
    "vllm": "vllm serve {model} --tensor-parallel-size {gpus} --generation-config vllm "
    "--served-model-name {model} --disable-uvicorn-access-log",
    "sglang": "sglang serve --model-path {model} --tp-size {gpus} --log-level-http warning",
    "transformers": "transformers serve {model} --device {device} --dtype {dtype}",
}
_SECRET = re.compile(r"--(?:[\w-]*api[-_]key|hf[-_]token)(?:=|$)|\w*(?:KEY|TOKEN|SECRET)=")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Adapter:
    name: str
    """Holds a hash of the weights, since servers key their caches by name."""
    path: str
    rank: int


class ServerSettings(Section):
    command: list[str] | None = None
    """A server for the run to start and stop: `vllm`, `sglang` or `transformers`, with any further
    arguments, or a whole command with `{model}`, `{host}` and `{port}`."""
    gpus: PositiveInt = 1
    """The GPUs that one such server spreads the model over, and that a Ray worker takes."""
    start_timeout: PositiveFloat = 1800
    """Seconds that it may take to start, a download included."""
    adapters: bool = False
    """Play checkpoints as LoRA adapters on your vLLM or SGLang server at `model.base_url`."""
    weights: str | None = None
    """What that server must say it has loaded. With `adapters`, by default `train.base`."""

    @property
    def is_plain_preset(self) -> bool:
        return self.command in [[name] for name in PRESETS]

    def arguments(self, **values: object) -> list[str]:
        """Words are split before they are filled in, so a value is never more than one."""
        words = list(self.command or ())
        if not _is_template(words):
            words[:1] = PRESETS[words[0]].split()
            words += ["--host", "{host}", "--port", "{port}"]
        values = {"host": HOST, "gpus": self.gpus, **values}
        return [_PLACEHOLDER.sub(lambda at: str(values.get(at[1], at[0])), word) for word in words]

    @field_validator("command", mode="before")
    @classmethod
    def _as_words(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command

    @field_validator("command")
    @classmethod
    def _startable(cls, words: list[str] | None) -> list[str] | None:
        if not words:
            return None
        if any(map(_SECRET.match, words)):
            raise ValueError("the command is stored, so put the key in the environment instead")
        text = " ".join(words)
        whole = "{model}" in text and ("{host}" in text or HOST in text)
        if not (whole if _is_template(words) else words[0] in PRESETS):
            raise ValueError(
                f"begin with one of {', '.join(PRESETS)}, or give a whole command "
                "with {model}, {host} and {port} in it"
            )
        return words


def _is_template(words: list[str]) -> bool:
    return any("{port}" in word for word in words)
