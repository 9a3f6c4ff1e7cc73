"""General conversations, mixed in so that an agent stays a chat model."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from agent_r.core.chat_rows import ChatRow
from agent_r.core.errors import AgentRError
from agent_r.core.examples import Conversation
from agent_r.core.user_files import parse_row, read_rows
from agent_r.train.mixing import draw


def read_chats(path: Path) -> list[Conversation]:
    chats = [parse_row(ChatRow, place, row).conversation() for place, row in read_rows(path)]
    if not (usable := [chat for chat in chats if chat.trained]):
        raise AgentRError(f"{path} holds no conversation with a reply to train on.")
    return usable


def chats_to_mix(
    chats: Sequence[Conversation], agent_rows: int, agent_share: float, rng: Random
) -> list[Conversation]:
    """As many as leave the agent's rows their share. A short file is used more than once."""
    return draw(chats, round(agent_rows / agent_share) - agent_rows, rng)
