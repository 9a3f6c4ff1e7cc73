"""The viewer: the page on loopback, reading the folder as it is asked."""

import re
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import unquote

from agent_r.core.errors import AgentRError
from agent_r.report.documents import document
from agent_r.report.page import page
from agent_r.report.reader import Reader

# A site that points its own name at this machine sends that name. A tunnel may change the port.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.I)
_DATA = "/data?key="
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer:
    """Serves from a thread of its own, until it is closed or the program ends."""

    def __init__(self, path: Path, port: int = 0) -> None:
        try:
            self._server = _Server(Reader(path), port)
        except (OSError, OverflowError) as error:
            raise AgentRError(
                f"Cannot listen on port {port}: {error}. Use another --port."
            ) from None
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}/"
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer({self.url})"


class _Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would share a port that is in use

    def __init__(self, reader: Reader, port: int) -> None:
        self.reader, self.reading, self.page = reader, threading.Lock(), page(reader.name)
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, b"Open this page at 127.0.0.1 or localhost.")
        elif self.path.partition("?")[0] == "/":
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        else:
            self._send(*self._data())

    def _data(self) -> tuple[HTTPStatus, bytes, str]:
        """No part of an address names a file: it is a key, or it is nothing."""
        key = unquote(self.path.removeprefix(_DATA)) if self.path.startswith(_DATA) else ""
        try:
            with self.server.reading:
                found = document(self.server.reader, key)
        except (AgentRError, OSError) as error:
            return HTTPStatus.CONFLICT, str(error).encode(errors="replace"), "text/plain"
        if found is None:
            return HTTPStatus.NOT_FOUND, b"Not found.", "text/plain"
        return HTTPStatus.OK, found, "application/json"

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # the page was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass
