"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


def explain(error: ValidationError, prefix: str = "") -> str:
    """One line that names each offending field. Values are left out, as they may be secrets."""
    problems = []
    for problem in error.errors():
        name = prefix + ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            reason = "unknown setting (see `agent-r settings`)"
        problems.append(f"{name}: {reason}" if name else reason)
    return "; ".join(problems)
