"""Conversations to token ids, with exact masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_r.core.context import fit_history
from agent_r.core.errors import ContextOverflow
from agent_r.core.examples import Conversation
from agent_r.core.turns import Message
from agent_r.models.chat_format import ChatFormat


@dataclass
class Row:
    tokens: tuple[int, ...] = ()
    targets: list[int] = field(default_factory=list)
    """The positions of the tokens to train on."""


def encode(
    conversation: Conversation, chat: ChatFormat, context_tokens: int, reply_tokens: int
) -> list[Row]:
    """Each trained reply, after exactly the prompt that inference would give it.

    That makes one row, or several where the template rewrites history or old turns are dropped.
    Raises `ContextOverflow` if a reply cannot be shown whole.
    """
    messages, head = conversation.messages, conversation.head

    def compose(turns: Sequence[Sequence[Message]]) -> list[Message]:
        return [*messages[:head], *(message for turn in turns for message in turn)]

    rows: list[Row] = []
    for index in sorted(conversation.trained):
        # With no head to protect, as in general chat, the history stays whole or not at all.
        span = 2 if head else index
        turns = [messages[start : start + span] for start in range(head, index, span)]
        limit = context_tokens - (reply_tokens if head else 0)
        prompt = chat.prompt(fit_history(compose, turns, chat.count_tokens, limit))
        tokens = prompt + chat.reply(messages[index].content)
        if len(tokens) > context_tokens:
            raise ContextOverflow(f"a reply and its prompt need {len(tokens)} tokens")
        if not rows or prompt[: len(rows[-1].tokens)] != rows[-1].tokens:
            rows.append(Row())
        rows[-1].tokens = tokens
        rows[-1].targets += range(len(prompt), len(tokens))
    return rows
