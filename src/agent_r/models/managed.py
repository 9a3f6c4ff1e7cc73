"""A model in a server of our own, which lives from opening it to closing it."""

import asyncio
import socket
import time
from contextlib import ExitStack
from types import SimpleNamespace

from agent_r.core.errors import AgentRError, ModelUnavailable, Outage
from agent_r.core.processes import Process
from agent_r.core.protocols import Completion, Request
from agent_r.models.budget import Wrapped
from agent_r.models.chat_format import ChatFormat, cannot_load
from agent_r.models.http import Refusal, Server, without_key
from agent_r.models.served import ServedModel
from agent_r.models.server_settings import HOST, ServerSettings
from agent_r.models.settings import ModelSettings

_PAUSE, _PROBE_SECONDS = 0.2, 10.0


class ManagedModel(Wrapped):
    def __init__(self, served: ServedModel, process: Process, settings: ModelSettings) -> None:
        super().__init__(served)
        self._process, self._settings = process, settings
        self._ended = asyncio.ensure_future(process.wait())

    @classmethod
    async def start(cls, model: ModelSettings, server: ServerSettings) -> ManagedModel:
        if model.name.startswith("-"):
            raise ModelUnavailable(f"{model.name!r} is no model. Give a hub name or a folder.")
        identity, context = _inspect(model)
        port = free_port()
        command = server.arguments(
            model=model.name, port=port, device=model.device, dtype=model.dtype
        )
        known = {"tokenizer": model.tokenizer or model.name, "context_tokens": context}
        model = model.model_copy(update={"base_url": f"http://{HOST}:{port}/v1", **known})
        with ExitStack() as on_failure:
            process = on_failure.enter_context(Process(command))
            await _confirm_when_ready(process, model, server.start_timeout)
            served = await ServedModel.connect(model, as_trained=True)
            on_failure.pop_all()
        served.identity = identity
        return cls(served, process, model)

    async def sample(self, request: Request) -> Completion:
        answer = asyncio.ensure_future(self.inner.sample(request))
        try:
            await asyncio.wait([answer, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if self._ended.done() and (not answer.done() or answer.exception()):
                raise _failure(self._process, self._settings, "stopped")
            return answer.result()
        finally:
            answer.cancel()

    async def close(self) -> None:
        self._ended.cancel()
        self._process.stop()
        await self.inner.close()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _inspect(model: ModelSettings) -> tuple[str, int]:
    """The identity and the context window, as this process and the trainer would find them."""
    from transformers import AutoConfig

    from agent_r.models import weights

    ChatFormat.load(model.name, model.template_args)  # refuses a model with no template
    try:
        config = AutoConfig.from_pretrained(model.name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise cannot_load(model.name, error) from None
    context = weights.context_of(SimpleNamespace(config=config), model)
    return weights.identity_of(model.name), context


async def _confirm_when_ready(process: Process, model: ModelSettings, patience: float) -> None:
    deadline = time.monotonic() + patience
    server = Server(model.model_copy(update={"timeout": _PROBE_SECONDS}))
    try:
        while not (cards := await _cards(server)):
            if process.status is not None:
                raise _failure(process, model, "did not start")
            if time.monotonic() > deadline:
                raise _failure(
                    process, model, f"was not ready in server.start_timeout={patience:g}"
                )
            await asyncio.sleep(_PAUSE)
    finally:
        await server.close()
    if model.name not in (names := [card.get("id") for card in cards]):
        raise AgentRError(
            f"The server was started on {model.name!r}, yet it serves {names[0]!r}. "
            "In server.command, let {model} be both what it loads and what it calls it."
        )


async def _cards(server: Server) -> list[dict[str, object]]:
    try:
        return await server.models()
    except Outage:
        return []
    except Refusal as refusal:
        raise AgentRError(
            f"The server that was started does not list its models ({refusal}). "
            "If it wants a key, name its variable in model.api_key_env."
        ) from None


def _failure(process: Process, model: ModelSettings, what: str) -> AgentRError:
    status = "" if process.status is None else f" (exit status {process.status})"
    return AgentRError(
        f"The model server {what}{status}. Its last lines:\n"
        f"{without_key(process.last_lines(), model.key()) or '(none)'}\n"
        "Once that is mended, run the command again."
    )
