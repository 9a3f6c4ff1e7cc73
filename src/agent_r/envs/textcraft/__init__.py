"""TextCraft: craft a Minecraft item by following recipes given as text."""

from agent_r.envs.textcraft.environment import TextCraft, TextCraftOptions

__all__ = ["TextCraft", "TextCraftOptions"]
