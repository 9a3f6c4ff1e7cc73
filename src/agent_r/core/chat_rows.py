"""A conversation as users store it: OpenAI-style `messages`, or ShareGPT's `conversations`."""

from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, field_validator

from agent_r.core.examples import Conversation
from agent_r.core.turns import Message

_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "model"), "assistant"
)


class ChatMessage(BaseModel):
    role: Literal["system", "user", "assistant"] = Field(
        validation_alias=AliasChoices("role", "from")
    )
    content: str = Field(validation_alias=AliasChoices("content", "value"))
    loss: bool | None = Field(None, validation_alias=AliasChoices("loss", "weight"))

    @field_validator("role", mode="before")
    @classmethod
    def _usual_name(cls, role: Any) -> Any:
        return _ROLES.get(role.lower(), role.lower()) if isinstance(role, str) else role

    @field_validator("content", mode="before")
    @classmethod
    def _text_parts(cls, content: Any) -> Any:
        if isinstance(content, list) and all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            return "".join(part["text"] for part in content)
        return content


class ChatRow(BaseModel):
    messages: list[ChatMessage] = Field(validation_alias=AliasChoices("messages", "conversations"))
    system: str | None = None

    def conversation(self) -> Conversation:
        """With roles that alternate from the user's, as strict templates demand."""
        messages = [Message("system", self.system)] if self.system else []
        masked = set()
        for message in self.messages:
            if message.role == "assistant" and all(old.role != "user" for old in messages):
                continue  # ShareGPT splits long chats, which leaves replies to nothing
            if messages and messages[-1].role == message.role:
                messages[-1] = Message(message.role, f"{messages[-1].content}\n\n{message.content}")
            else:
                messages.append(Message(message.role, message.content))
            if message.loss is False:
                masked.add(len(messages) - 1)
        replies = {index for index, message in enumerate(messages) if message.role == "assistant"}
        return Conversation(messages, frozenset(replies - masked))
