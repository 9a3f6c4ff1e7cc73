"""JSON over HTTP, with bounded retries."""

import asyncio
import json
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from agent_r.core.errors import AgentRError, Outage
from agent_r.models.settings import ModelSettings

MAX_ANSWER_BYTES = 32 * 2**20
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_REQUESTED_PAUSE = 0.5, 30.0, 120.0
_TRANSIENT = (408, 409, 429)


class Refusal(Exception):
    """The server answered that this request is wrong, so sending it again will not help."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status}: {text}")
        self.status, self.text = status, text


class Unreachable(Outage):
    """Nothing listens at the address."""


class Server:
    def __init__(self, settings: ModelSettings) -> None:
        self.url, self._settings = URL(settings.base_url or ""), settings
        self._key = settings.key()
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        if self._key and "/openai" in self.url.path:  # Azure's routes want a header of their own
            headers["api-key"] = self._key
        self._session = aiohttp.ClientSession(
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=settings.timeout, sock_connect=10),
            connector=aiohttp.TCPConnector(limit=0),
            proxy=None if settings.on_loopback else _proxy_for(self.url),
        )

    async def close(self) -> None:
        await self._session.close()

    async def models(self, retries: int = 0) -> list[dict[str, Any]]:
        listed = (await self.call("models", retries=retries)).get("data")
        return [card for card in listed if isinstance(card, dict)] if type(listed) is list else []

    async def instruct(self, route: str, body: object) -> None:
        await self.call(route, body, retries=0, json_answer=False)

    async def call(
        self, route: str, body: object = None, retries: int | None = None, json_answer: bool = True
    ) -> Any:
        """GET, or POST if there is a body."""
        retries = self._settings.retries if retries is None else retries
        for attempt in range(retries + 1):
            pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.75, 1)
            try:
                status, headers, content = await self._send(route, body)
            except (aiohttp.ClientError, TimeoutError) as error:
                failure = Unreachable if isinstance(error, aiohttp.ClientConnectorError) else Outage
                cause = str(error) or f"no answer in {self._settings.timeout:g} s"
            else:
                answer = _parse(content)
                sound = not answer.get("error") if isinstance(answer, dict) else not json_answer
                if status == 200 and sound:
                    return answer
                text = self._describe(answer or content.decode(errors="replace"))
                self._raise_if_final(status, text, generating=body is not None)
                failure, cause = Outage, f"HTTP {status}: {text}"
                pause = max(pause, _requested_pause(headers))
                if pause > _LONGEST_REQUESTED_PAUSE:
                    raise AgentRError(
                        f"{self.url} asks for a pause of {pause:.0f} s ({cause}). "
                        "Run the command again after that."
                    )
            if attempt < retries:
                await asyncio.sleep(pause)
        raise failure(f"{self.url} failed: {cause}")

    async def _send(self, route: str, body: object) -> tuple[int, Mapping[str, str], bytes]:
        url = (self.url / route).with_query(self.url.query)
        method = "GET" if body is None else "POST"
        # A redirect would carry the conversation, and Azure's key header, to another address.
        async with self._session.request(method, url, json=body, allow_redirects=False) as answer:
            content = bytearray()
            async for chunk in answer.content.iter_any():
                content += chunk
                if len(content) > MAX_ANSWER_BYTES:
                    raise Outage(f"{self.url} sent over {MAX_ANSWER_BYTES // 2**20} MiB at once")
            return answer.status, answer.headers, bytes(content)

    def _raise_if_final(self, status: int, text: str, generating: bool) -> None:
        # A key may be allowed to generate, yet not to list models.
        if status in (401, 403) and generating:
            raise AgentRError(
                f"{self.url} refused the key (HTTP {status}: {text}). "
                f"Put a valid one in {self._settings.api_key_env}."
            )
        if "insufficient_quota" in text:
            raise AgentRError(f"The account's quota is used up ({text}). Top it up and run again.")
        # llama-server reports some wrong requests as its own failure.
        wrong = 300 <= status < 500 or "exceed_context_size" in text or "n_cmpl" in text
        if wrong and status not in _TRANSIENT:
            raise Refusal(status, text)

    def _describe(self, answer: Any) -> str:
        error = answer.get("error") or answer if isinstance(answer, dict) else answer
        if isinstance(error, dict) and error.get("message"):
            labels = [f"{key} {error[key]}" for key in ("param", "code", "type") if error.get(key)]
            error = f"{error['message']} [{', '.join(labels)}]" if labels else error["message"]
        return without_key(" ".join(str(error).split()), self._key)[:500]


def without_key(text: str, key: str) -> str:
    return text.replace(key, "<key>") if key else text


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return None


def _requested_pause(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0


def _proxy_for(url: URL) -> str | None:
    """Looked up once: aiohttp's `trust_env` does it in a thread for every request."""
    return None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)
