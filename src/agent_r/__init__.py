"""Make a language-model agent better at a multi-turn task from its own mistakes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_r.api import Run
    from agent_r.core.errors import AgentRError, Outage
    from agent_r.core.progress import Progress
    from agent_r.core.protocols import Completion, Environment, Model, Request, Usage
    from agent_r.core.turns import Move, Outcome
    from agent_r.report.comparison import compare

__all__ = [
    "AgentRError",
    "Completion",
    "Environment",
    "Model",
    "Move",
    "Outage",
    "Outcome",
    "Progress",
    "Request",
    "Run",
    "Usage",
    "compare",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command starts quickly."""
    if name in __all__:
        core = ("core.errors", "core.turns", "core.progress", "core.protocols")
        for module in (*core, "report.comparison", "api"):
            if found := getattr(import_module(f"agent_r.{module}"), name, None):
                return found
    raise AttributeError(f"module 'agent_r' has no attribute {name!r}")
