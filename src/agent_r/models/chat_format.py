"""Messages to token ids. Inference and training share this, so that their prompts are equal."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from jinja2 import TemplateError

from agent_r.core.errors import AgentRError, ModelUnavailable
from agent_r.core.turns import Message
from agent_r.models.settings import FIXED_DATE, TEMPLATE_DEFAULTS

_TODAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_MARK = "zqxj"
_TURNS_REMEMBERED = 4096


class ChatFormat:
    def __init__(self, tokenizer: Any, template_args: Mapping[str, Any] | None = None) -> None:
        if not tokenizer.chat_template:
            raise AgentRError(
                f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model."
            )
        self.tokenizer = tokenizer
        self._arguments = {
            **TEMPLATE_DEFAULTS,
            "chat_template": _TODAY.sub(
                lambda call: repr(FIXED_DATE.strftime(call[2])), tokenizer.get_chat_template()
            ),
            **(template_args or {}),
        }
        self._has_system_role = self._shows_system_message()
        self.end_of_turn = self._find_end_of_turn()
        self._encode = lru_cache(maxsize=1024)(self._encode_prompt)
        self._encode_once = lru_cache(maxsize=_TURNS_REMEMBERED)(self._encode_text)
        added = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items()}
        self._end = added.get(self.end_of_turn)
        controls = re.compile("|".join(re.escape(text) for text in added.values() if text.strip()))
        self._holds_control = lru_cache(maxsize=_TURNS_REMEMBERED)(controls.search)

    @classmethod
    def load(cls, name: str, template_args: Mapping[str, Any]) -> ChatFormat:
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise cannot_load(name, error) from None
        return cls(tokenizer, template_args)

    def prompt(self, messages: Sequence[Message]) -> tuple[int, ...]:
        """Everything up to where the assistant's next reply begins."""
        return self._encode(tuple(messages))

    def count_tokens(self, messages: Sequence[Message]) -> int:
        return len(self.prompt(messages))

    def reply(self, text: str) -> tuple[int, ...]:
        """What the model would generate: the text, then the end of its turn."""
        ids = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return (*ids, self.end_of_turn)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=True))

    def _encode_prompt(self, messages: tuple[Message, ...]) -> tuple[int, ...]:
        if messages[0].role == "system" and len(messages) > 1 and not self._has_system_role:
            system, user, *rest = messages
            messages = (Message("user", f"{system.content}\n\n{user.content}"), *rest)
        try:
            if self._end and not any(self._holds_control(each.content) for each in messages):
                text = self._apply(messages, add_generation_prompt=True, tokenize=False)
                return self._turn_by_turn(text, self._end)
            ids = self._apply(
                messages,
                add_generation_prompt=True,
                sanitize_control_tokens=True,
                return_dict=False,
                tokenizer_kwargs={"verbose": False},
            )
        except TemplateError as error:
            raise AgentRError(f"The model's chat template rejects a prompt: {error}") from None
        return tuple(ids)

    def _turn_by_turn(self, text: str, end: str) -> tuple[int, ...]:
        """No token spans an end of turn, so the turns of a history are tokenized only once.

        Each keeps the ends on both its sides, which may absorb white space.
        """
        *whole, last = text.split(end)
        first, *others = [*(turn + end for turn in whole), last]
        later = (self._encode_once(end + turn)[1:] for turn in others)
        return tuple(chain(self._encode_once(first), *later))

    def _encode_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _apply(self, messages: Sequence[Message], **options: Any) -> Any:
        rows = [message._asdict() for message in messages]
        return self.tokenizer.apply_chat_template(rows, **self._arguments, **options)

    def _shows_system_message(self) -> bool:
        probe = [Message("system", _MARK), Message("user", "a")]
        try:
            return _MARK in self._apply(probe, tokenize=False, add_generation_prompt=True)
        except TemplateError:
            return False

    def _find_end_of_turn(self) -> int:
        """The control token that the template puts after a reply. It is often not the EOS."""
        probe = [Message("user", "a"), Message("assistant", _MARK)]
        closing = self._apply(probe, tokenize=False).rpartition(_MARK)[2]
        added = self.tokenizer.added_tokens_decoder
        ids = self.tokenizer.encode(closing, add_special_tokens=False)
        control = (id_ for id_ in ids if id_ in added and added[id_].content.strip())
        end = next(control, self.tokenizer.eos_token_id)
        if end is None:
            raise AgentRError(f"{self.tokenizer.name_or_path} has no token that ends a turn.")
        return int(end)


def cannot_load(name: str, error: Exception) -> ModelUnavailable:
    cause = str(error).strip().partition("\n")[0]
    return ModelUnavailable(
        f"Cannot load the model {name!r}: {cause}\n"
        "Give a hub name or a model folder; for a served model, add --base-url."
    )
