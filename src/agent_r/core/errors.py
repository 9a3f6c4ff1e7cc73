"""What can go wrong, sorted by who has to act."""


class AgentRError(Exception):
    """Stops the command. The message names the cause and the cure."""


class BudgetSpent(AgentRError):
    """The request or token budget is used up. Finished work is stored."""


class ModelUnavailable(AgentRError):
    """No model is named, or it cannot be loaded or reached."""


class Outage(Exception):
    """A model or an environment failed on one task. Never scored as a lost episode."""


class ContextOverflow(Exception):
    """A prompt is longer than the model can read."""
