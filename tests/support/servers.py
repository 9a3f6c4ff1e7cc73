"""An OpenAI-compatible server on loopback, whose habits a test chooses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

from agent_r.core.turns import Message
from support.players import craft_clumsily, honest_verdict, is_critique


def completion(body, n=None, mistakes=0.4, **changes):
    messages = [Message(**message) for message in body["messages"]]
    rng = Random(body.get("seed"))
    texts = [
        honest_verdict(messages, rng)
        if is_critique(messages)
        else craft_clumsily(messages, rng, mistakes)
        for _ in range(n or body.get("n", 1))
    ]
    choices = [{"message": {"content": text}, "finish_reason": "stop"} for text in texts]
    usage = {"prompt_tokens": prompt_tokens(body), "completion_tokens": 10 * len(texts)}
    return 200, {"choices": choices, "usage": usage} | changes


def prompt_tokens(body):
    return sum(len(message["content"]) // 4 + 4 for message in body["messages"])


def refusal(message, status=400, **fields):
    return status, {"error": {"message": message, **fields}}


class FakeServer(ThreadingHTTPServer):
    """`answer(body)` returns a status, a payload and, if it likes, headers."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, answer=completion, card=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.card = answer, {"id": "fake", **(card or {})}
        self.bodies, self.headers, self.paths = [], [], []
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Tests kill their clients on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(200, {"data": [self.server.card]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        self._send(*self.server.answer(body))

    def _send(self, status, payload, headers=None):
        content = json.dumps(payload).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
