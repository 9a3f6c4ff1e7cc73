"""The built-in environments."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from agent_r.core.errors import AgentRError
from agent_r.core.protocols import Environment
from agent_r.core.section import explain
from agent_r.envs.textcraft import TextCraft, TextCraftOptions

BUILT_IN = {"textcraft": (TextCraft, TextCraftOptions)}


def load_environment(name: str, options: Mapping[str, Any]) -> Environment:
    if name not in BUILT_IN:
        raise AgentRError(f"Unknown environment {name!r}. Choose from: {', '.join(BUILT_IN)}.")
    environment, schema = BUILT_IN[name]
    try:
        return environment(schema.model_validate(options))
    except ValidationError as error:
        raise AgentRError(explain(error, f"env_options.{name}.")) from None
