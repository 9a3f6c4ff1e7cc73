"""A model behind an OpenAI-compatible server. It learns each server's habits from its answers."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from agent_r.core.concurrency import together
from agent_r.core.errors import AgentRError, ContextOverflow, ModelUnavailable, Outage
from agent_r.core.protocols import Completion, Model, Request, Usage
from agent_r.core.seeds import derive_seed
from agent_r.core.turns import Message
from agent_r.models.http import Refusal, Server, Unreachable
from agent_r.models.settings import TEMPLATE_DEFAULTS, ModelSettings
from agent_r.models.token_estimate import TokenEstimate

log = logging.getLogger(__name__)

_OVERFLOW = re.compile(
    r"maximum (?:context|model) length|context[_ ](?:length|size|window)|too many tokens"
    r"|(?:prompt|input) is too long",
    re.I,
)
_ABOUT_N = re.compile(r"(?<![\w\\])(?:n|n_cmpl|best_of)\b|(?:one|multiple) (?:completion|choice)")
_UNSUPPORTED = re.compile(
    r"unsupported|not support|unknown|unrecogni|not (?:allowed|permitted)", re.I
)
# These servers cut the tail of the distribution unless told not to.
_FULL_DISTRIBUTION = {
    "llamacpp": {"top_p": 1, "top_k": 0, "min_p": 0},
    "vllm": {"top_p": 1, "top_k": -1, "min_p": 0},
    "sglang": {"top_p": 1, "top_k": -1, "min_p": 0},
}
# `transformers serve` is known by the `status` of its models. Untold, it ignores the temperature.
_TRANSFORMERS_SAMPLING = {"generation_config": '{"do_sample": true, "top_k": 0, "top_p": 1.0}'}
_TRIES_FOR_TEXT = 3


class _Reply(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Reply = _Reply()
    finish_reason: str | None = None


class _Counts(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Answer(BaseModel):
    choices: list[_Choice]
    usage: _Counts | None = None


class ServedModel(Model):
    def __init__(self, settings: ModelSettings) -> None:
        self.identity = f"served:{settings.name}"
        self.owner = ""
        """The kind of server, as it calls itself."""
        self._settings, self._name, self._estimate = settings, settings.name, TokenEstimate()
        self._count = self._estimate.count
        if settings.tokenizer:
            from agent_r.models.chat_format import ChatFormat

            self._count = ChatFormat.load(settings.tokenizer, settings.template_args).count_tokens
        self._server = Server(settings)
        self._most_choices = 128
        self._length_field = "max_tokens"
        self._refused: set[str] = set()
        self._sampling: dict[str, Any] = {}

    @classmethod
    async def connect(
        cls, settings: ModelSettings, weights: str | None = None, as_trained: bool = False
    ) -> Self:
        """The server must have loaded `weights`. `as_trained` asks for the trainer's prompts."""
        model = cls(settings)
        try:
            card = await model._model_card()
            model.owner = str(card.get("owned_by"))
            await model._confirm_weights(card, weights)
        except BaseException:
            await model.close()
            raise
        declared = card.get("max_model_len") or card.get("context_length")
        declared = declared or (card.get("meta") or {}).get("n_ctx")
        limits = filter(None, [declared, settings.context_tokens])
        model.context_tokens = min(limits, default=model.context_tokens)
        otherwise = _TRANSFORMERS_SAMPLING if isinstance(card.get("status"), dict) else {}
        model._sampling = _FULL_DISTRIBUTION.get(model.owner, otherwise)
        if as_trained:
            variables = TEMPLATE_DEFAULTS | settings.template_args
            model._sampling = {**model._sampling, "chat_template_kwargs": variables}
        return model

    async def close(self) -> None:
        await self._server.close()

    def count_tokens(self, messages: Sequence[Message]) -> int:
        return self._count(messages)

    async def sample(self, request: Request) -> Completion:
        texts: list[str] = []
        usage, asked, fruitless = Usage(), 0, 0
        wanted = request.n if request.temperature else 1
        while missing := wanted - len(texts):
            size = self._most_choices
            answers = await together(
                self._complete(request, min(size, missing - at), asked + at, usage)
                for at in range(0, missing, size)
            )
            choices = [choice for answer in answers for choice in answer][:missing]
            found = [text for choice in choices if (text := _text_of(choice)) is not None]
            texts += found
            # Counting choices, not requests, gives a reply the same seed before and after the
            # server's limit on `n` is known.
            asked += len(choices)
            fruitless += bool(choices) and not found
            if fruitless == _TRIES_FOR_TEXT:
                raise _no_text(choices[0], request)
        return Completion(texts * (request.n // wanted), usage)

    async def _model_card(self) -> dict[str, Any]:
        try:
            listed = await self._server.models()
        except Unreachable as outage:
            raise ModelUnavailable(f"{outage}. Start the server, or correct --base-url.") from None
        except Refusal, Outage:
            return {}
        named = [card for card in listed if card.get("id") == self._settings.name]
        # SGLang would answer under any name, from whatever it has loaded.
        if listed and not named and listed[0].get("owned_by") in ("vllm", "sglang"):
            names = ", ".join(repr(card.get("id")) for card in listed)
            raise ModelUnavailable(
                f"{self._server.url} serves {names}, not {self._name!r}. Correct --model."
            )
        return (named or listed)[0] if named or len(listed) == 1 else {}

    async def _confirm_weights(self, card: dict[str, Any], expected: str | None) -> None:
        """A served name is only a label, so what is behind it becomes part of the identity."""
        loaded = card.get("root") or card.get("id")
        if self.owner == "sglang" and not card.get("parent"):
            with suppress(Refusal):
                loaded = (await self._server.call("../model_info")).get("model_path") or loaded
        if expected and not (loaded and Path(str(loaded)) == Path(expected)):
            found = repr(loaded) if loaded else "weights that it does not name"
            raise AgentRError(
                f"{self._server.url} has loaded {found}, not {expected!r}. Start it on those, or, "
                "if they are the same under another name, give that name in server.weights."
            )
        if self.owner in ("vllm", "sglang") and loaded != self._name:
            self.identity += f"@{loaded}"

    async def _complete(self, request: Request, n: int, index: int, usage: Usage) -> list[_Choice]:
        """Up to `n` choices. None means that the request was adapted and should be made again."""
        body: dict[str, Any] = {
            "model": self._name,
            "messages": [message._asdict() for message in request.messages],
            self._length_field: request.max_tokens,
            "temperature": request.temperature,
            "seed": derive_seed(request.seed, index),
            **({"n": n} if n > 1 else {}),
            **self._sampling,
        }
        if "min_p" in body:  # only servers known to take it
            body["min_p"] = request.min_p
        body = {field: value for field, value in body.items() if field not in self._refused}
        try:
            raw = await self._server.call("chat/completions", body | self._settings.extra_body)
            answer = _Answer.model_validate(raw)
        except Refusal as refusal:
            self._adapt(refusal, body, request)
            return []
        except ValidationError:
            raise Outage(
                f"{self._server.url} sent something other than a chat completion"
            ) from None
        if not answer.choices:
            raise Outage(f"{self._server.url} sent an answer without choices")
        if len(answer.choices) < n:
            self._most_choices = min(self._most_choices, len(answer.choices))
        usage.add(self._usage_of(answer, request))
        return answer.choices[:n]

    def _usage_of(self, answer: _Answer, request: Request) -> Usage:
        counts = answer.usage or _Counts()
        if read := counts.prompt_tokens:
            if self._estimate.looks_cut(request.messages, read):
                raise AgentRError(
                    f"The server silently cut a prompt to {read} tokens, which can lose the task. "
                    "Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or set "
                    "model.context_tokens to the length that it has."
                )
            # Some servers count the prompt once for every choice.
            if len(answer.choices) == 1 or read < 1.5 * self._estimate.count(request.messages):
                self._estimate.learn(request.messages, read)
        replies = [Message("assistant", choice.message.content or "") for choice in answer.choices]
        written = counts.completion_tokens or self._estimate.count(replies)
        return Usage(1, read or self.count_tokens(request.messages), written)

    def _adapt(self, refusal: Refusal, body: dict[str, Any], request: Request) -> None:
        """Change how we ask so that this refusal does not come again, or raise."""
        text = refusal.text
        named = [field for field in ("temperature", "seed", *self._sampling) if field in text]
        if refusal.status == 413 or _OVERFLOW.search(text):
            needed = self.count_tokens(request.messages) + request.max_tokens
            self.context_tokens = min(self.context_tokens, int(needed * 0.9))
            raise ContextOverflow(text)
        if "content_filter" in text:
            raise Outage(f"the server's content filter blocked a prompt ({text})")
        if "max_tokens" in body and "max_tokens" in text and _is_about_field(text):
            self._length_field = "max_completion_tokens"
        elif refused := set(named) & set(body):
            if "temperature" in refused - self._refused:
                log.warning("The server refuses `temperature`, so it samples at its own default.")
            self._refused |= refused
        elif "n" in body and _ABOUT_N.search(text):
            self._most_choices = min(self._most_choices, body["n"] // 2)
        else:
            raise AgentRError(
                f"{self._server.url} refused a request for {self._name!r} ({refusal}). "
                "Check --model, and that --base-url ends where `/chat/completions` begins."
            )


def _is_about_field(text: str) -> bool:
    return "max_completion_tokens" in text or bool(_UNSUPPORTED.search(text))


def _text_of(choice: _Choice) -> str | None:
    """An empty reply counts only if the model itself chose to stop."""
    text = choice.message.content
    if choice.finish_reason == "content_filter" or (not text and choice.finish_reason == "length"):
        return None
    return text


def _no_text(choice: _Choice, request: Request) -> Exception:
    if choice.finish_reason == "length":
        return AgentRError(
            f"The model spent all {request.max_tokens} tokens before any visible text, as "
            "reasoning models do. Raise play.max_tokens and revise.critic_max_tokens."
        )
    return Outage(f"the server sent no text ({choice.message.refusal or choice.finish_reason})")
