"""Which model, and how to reach or run it."""

import os
from datetime import date
from typing import Literal
from urllib.parse import parse_qs, urlsplit

from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from agent_r.core.section import Section

# Some templates print today's date, which would change every prompt overnight.
FIXED_DATE = date(2024, 7, 26)
TEMPLATE_DEFAULTS = {"enable_thinking": False, "date_string": FIXED_DATE.strftime("%d %b %Y")}


class ModelSettings(Section):
    name: str = ""
    """A hub name or a folder; with `base_url`, the name that the server uses."""
    context_tokens: PositiveInt | None = None
    """The context window. By default, what the model or its server declares."""
    template_args: dict[str, JsonValue] = {}
    """Variables for the chat template. Thinking is off and the date is fixed unless set here."""

    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes the first of CUDA, MPS and CPU."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 on a CUDA device that has it, and float32 elsewhere."""
    cache_gb: PositiveFloat | None = None
    """Memory for attention state. By default half of what is free, and at most 4 on a CPU."""

    base_url: str | None = None
    """An OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key. The key is never stored."""
    tokenizer: str | None = None
    """A hub name or a folder, to count a served model's tokens exactly."""
    extra_body: dict[str, JsonValue] = {}
    """Added to every request, for a server's own parameters."""
    timeout: PositiveFloat = 600
    """Seconds to wait for one answer."""
    retries: NonNegativeInt = 8
    """How often a failed request is sent again."""

    @property
    def on_loopback(self) -> bool:
        return urlsplit(self.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")

    def key(self) -> str:
        return os.environ.get(self.api_key_env, "").strip()

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if not url:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a whole address, such as http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or set(parse_qs(parts.query)) - {"api-version"}:
            raise ValueError("the address is stored, so put the key in OPENAI_API_KEY instead")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str) -> str:
        if not (name.isidentifier() and name.isupper()):
            raise ValueError("give the upper-case name of an environment variable, not the key")
        return name
