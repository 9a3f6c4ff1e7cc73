"""One request to a server. Nothing is sent twice here: only the caller knows whether it may be."""

import asyncio
import json
from collections.abc import Callable
from functools import cache
from typing import Any

import aiohttp
from pydantic import PositiveFloat, PositiveInt, TypeAdapter, ValidationError
from yarl import URL

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.section import Section, explain

_MAX_ANSWER_BYTES = 2**22
_KEEP_ALIVE = 2  # under uvicorn's 5 s, so that no request meets a connection as it closes
_GATEWAY_FAILURES = (502, 503, 504)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Unanswered(Outage):
    """The server may still be working on the request."""


class TimedOut(Unanswered):
    """It had all the time that `Limits.timeout` allows."""


class NoSuchRoute(Outage):
    """As for `/close` on old servers."""


class Limits(Section):
    """Given in the address, as `?ids=8&timeout=60`."""

    ids: PositiveInt | None = None
    """The most ids to hold on the server, and so the most tasks under way."""
    timeout: PositiveFloat = 120
    """Seconds to wait for one answer."""


class Link:
    def __init__(self, address: str) -> None:
        try:
            url = URL(address)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise AgentRError("env_url takes a whole address, such as http://127.0.0.1:36001.")
        if url.user or url.password:
            raise AgentRError("env_url is stored, so it may not hold a user name or a password.")
        try:
            self.limits = Limits.model_validate(dict(url.query))
        except ValidationError as error:
            cause = explain(error, "env_url's ")
            raise AgentRError(f"{cause}. The address takes only ?ids=N&timeout=SECONDS.") from None
        self.url = url.with_query(None).with_fragment(None)
        self._session: aiohttp.ClientSession | None = None

    async def get[T](self, route: str, shape: type[T], **query: int) -> T:
        return await self._call("GET", route, shape, params=query)

    async def post[T](self, route: str, shape: type[T], **body: object) -> T:
        return await self._call("POST", route, shape, json=body)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _call[T](self, method: str, route: str, shape: type[T], **payload: Any) -> T:
        url = self.url / route
        try:
            status, content = await self._send(method, url, payload)
        except aiohttp.ClientError as error:
            raise Unanswered(f"{url} failed: {error}") from None
        except TimeoutError:
            raise TimedOut(f"{url} gave no answer in {self.limits.timeout:g} s") from None
        quoted = " ".join(content[:300].decode(errors="replace").split())
        if status != 200:
            failure = {404: NoSuchRoute} | dict.fromkeys(_GATEWAY_FAILURES, Unanswered)
            raise failure.get(status, Outage)(f"{url} failed with HTTP {status}: {quoted}")
        try:
            answer = json.loads(content)
            if isinstance(answer, dict) and "error" in answer:
                raise Outage(f"{url} failed: {quoted}")
            return _adapter(shape).validate_python(answer)  # type: ignore[no-any-return]
        except ValueError:
            raise Outage(f"{url} did not answer as AgentGym does: {quoted}") from None

    async def _send(self, method: str, url: URL, payload: dict[str, Any]) -> tuple[int, bytes]:
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=self.limits.timeout, sock_connect=10),
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
        )
        async with self._session.request(method, url, allow_redirects=False, **payload) as answer:
            try:
                await answer.content.readexactly(_MAX_ANSWER_BYTES)
            except asyncio.IncompleteReadError as whole:
                return answer.status, whole.partial
            raise Outage(f"{url} sent over {_MAX_ANSWER_BYTES // 2**20} MiB at once")
