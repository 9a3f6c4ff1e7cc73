"""ScienceWorld: school science experiments in a house of ten rooms."""

from agent_r.envs.sciworld.environment import SciWorld, SciWorldOptions

__all__ = ["SciWorld", "SciWorldOptions"]
