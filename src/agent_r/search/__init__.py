"""Monte Carlo tree search over a model's replies."""

from agent_r.search.mcts import grow
from agent_r.search.settings import SearchSettings

__all__ = ["SearchSettings", "grow"]
