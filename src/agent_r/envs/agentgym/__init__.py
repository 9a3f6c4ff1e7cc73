"""TextCraft, ScienceWorld and WebShop, played on AgentGym's servers."""

from agent_r.envs.agentgym.environments import connect

__all__ = ["connect"]
