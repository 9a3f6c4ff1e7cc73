"""AgentGym's servers on loopback: from recordings, or on our own engines with their habits."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from urllib.parse import parse_qsl, urlsplit

from support.players import TEXTCRAFT

BROKEN = 500, "Internal Server Error"
NOT_FOUND = 404, {"detail": "Not Found"}


class GymServer(ThreadingHTTPServer):
    """`fault(route, body)` may name what goes wrong once the request has been carried out:
    `error` (with status 200), `crash`, `drop` (the connection) or `hang`.
    """

    daemon_threads = True
    request_queue_size = 256
    greeting, key = "", "id"

    def __init__(self, old=False, fault=lambda route, body: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.old, self.fault = old, fault
        self.games, self.next_id, self.most_open = {}, 0, 0
        self.calls, self.closed, self.log = Counter(), 0, []
        self.lock, self.stopping = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def restart(self):
        self.games, self.next_id = {}, 0

    def handle_error(self, request, client_address):
        """Clients give up on purpose."""

    def answer(self, route, body):
        self.calls[route] += 1
        self.log.append((route, body))
        if not route:
            return 200, self.greeting
        if route == "create":
            id_, self.next_id = self.next_id, self.next_id + 1
            self.games[id_] = None
            self.most_open = max(self.most_open, len(self.games))
            return 200, {"id": id_} if self.key == "id" else id_
        if route == "close" and (self.old or self.key != "id"):
            return NOT_FOUND
        if (id_ := int(body[self.key])) not in self.games:
            if route == "close":
                return 200, False
            return (200, {"error": f"The id {id_} is not valid."}) if self.key == "id" else BROKEN
        if route == "close":
            del self.games[id_]
            self.closed += 1
            return 200, True
        return getattr(self, route)(id_, body)


class TextCraftServer(GymServer):
    """Its ids name other goals than ours. The old one words every reset differently."""

    greeting = "This is environment TextCraft."

    def reset(self, id_, body):
        game = self.games[id_] = TEXTCRAFT.start((body["data_idx"] + 7) % 544)
        heading, *recipes, blank, goal = game.observation.split("\n")
        if self.old:
            Random(self.calls["reset"]).shuffle(recipes)
        text = "\n".join([heading, *recipes, blank, goal])
        return 200, {"id": id_, "observation": text, "reward": 0, "done": False}

    def step(self, id_, body):
        outcome = self.games[id_].step(body["action"])
        return 200, {name: getattr(outcome, name) for name in ("observation", "reward", "done")}


class SciWorldServer(GymServer):
    """One room, whose menu of doors is ordered anew at every reset."""

    greeting = "This is environment ScienceWorld."

    def reset(self, id_, body):
        self.games[id_] = Random(self.calls["reset"]).sample(["attic", "barn", "cellar", "den"], 4)
        return 200, {"task_description": "Your task is to get out.", "observation": "A hall."}

    def step(self, id_, body):
        doors, action, score = self.games[id_], body["action"], 0
        text = "No known action matches that input."
        if action == "open door":
            text = "Ambiguous request: Please enter the number for the action you intended:\n"
            text += "".join(f"{at}:\topen door to {door}\n" for at, door in enumerate(doors))
        elif action.isdigit():
            text, score = f"The {doors[int(action)]} opens.", 25
        elif action == "focus on air":
            text, score = "You focus on the air.", -100
        return 200, {"observation": text, "reward": -1, "score": score, "done": score < 0}


class WebShopServer(GymServer):
    """`shops(id)` gives an id's shop, so that each can have its own prices."""

    greeting, key = "ok", "env_idx"

    def __init__(self, shops, **habits):
        self.shops = shops
        super().__init__(**habits)

    def reset(self, id_, body):
        self.games[id_] = self.shops(id_).start(body["session_id"])
        return 200, [self.games[id_].observation, None]

    def step(self, id_, body):
        if body["action"].startswith("search[<a>"):
            return BROKEN
        outcome = self.games[id_].step(body["action"])
        return 200, {"state": outcome.observation, "reward": outcome.reward, "done": outcome.done}

    def available_actions(self, id_, body):
        visit = self.games[id_]
        fields = visit.fork().step("").observation.lower().split(" [sep] ")
        clickable = [f for f in fields if not visit.fork().step(f"click[{f}]").refused]
        return 200, {"clickables": clickable or ["search"]}


class RecordedServer(GymServer):
    """Answers from one recorded episode: its reset, and the rows up to the next."""

    def __init__(self, greeting, key, **habits):
        self.greeting, self.key = greeting, key
        super().__init__(**habits)

    def load(self, episode, clickables):
        self.episode, self.clickables = episode, clickables

    def reset(self, id_, body):
        assert body | {self.key: 0} == self.episode[0]["body"] | {self.key: 0}
        self.games[id_] = iter(self.episode[1:])
        return self.episode[0]["status"], self.episode[0]["response"]

    def step(self, id_, body):
        """Rows are passed over for actions that the client need not send."""
        self.row = next(row for row in self.games[id_] if row["body"]["action"] == body["action"])
        return self.row["status"], self.row["response"]

    def available_actions(self, id_, body):
        return 200, self.clickables[self.row["response"]["state"]]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._serve(dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        self._serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _serve(self, body):
        route, server = urlsplit(self.path).path.strip("/"), self.server
        with server.lock:
            status, payload = server.answer(route, body)
            fault = server.fault(route, body)
        if fault == "hang":
            server.stopping.wait()
        if fault in ("drop", "hang"):
            self.close_connection = True
            return
        if fault:
            status, payload = {"error": (200, {"error": "out of luck"}), "crash": BROKEN}[fault]
        content = (payload if status == 500 else json.dumps(payload)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
