from pydantic import Field, NonNegativeFloat, PositiveInt

from agent_r.core.section import Section


class EvalSettings(Section):
    tasks: str = "test"
    """The tasks whose scores are reported. They steer nothing."""
    max_steps: PositiveInt = 100
    """The step limit of an episode."""
    stop_loops: bool = False
    """An episode is lost once a short cycle of actions has been refused three times running."""
    temperature: NonNegativeFloat = 0.0
    """0 is greedy."""


class PromoteSettings(Section):
    tasks: str = "validation"
    """The tasks that decide promotion. Any that were trained on are left out."""
    margin: float = Field(default=0.0, ge=-100, le=100)
    """The points by which a checkpoint must beat the incumbent."""
    always: bool = False
    """Promote every checkpoint, with no validation."""
