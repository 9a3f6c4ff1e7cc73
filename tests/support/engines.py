"""Imitations of vLLM's and SGLang's routes. As a script: MODEL HOST PORT [HABIT [FILE]]."""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import psutil

from support.servers import FakeServer, _Handler, completion, refusal


class FakeEngine(FakeServer):
    """`answered` holds the adapter behind each completion, None being the base weights."""

    def __init__(self, kind="vllm", weights="fake", name="fake", answer=completion, port=0):
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", port), _EngineHandler)
        self.kind, self.weights, self.name, self.answer = kind, weights, name, answer
        self.most_rank, self.takes_adapters = 64, True
        self.adapters, self.loads, self.answered, self.bodies = {}, [], [], []
        self.routes = "/v1/" if kind == "vllm" else "/"
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def get(self, path):
        if path == "/v1/models":
            root = self.weights if self.kind == "vllm" else self.name
            cards = [{"id": self.name, "root": root}]
            cards += [{"id": k, "root": v, "parent": self.name} for k, v in self.adapters.items()]
            return 200, {"data": [card | {"owned_by": self.kind} for card in cards]}
        if path == "/model_info" and self.kind == "sglang":
            return 200, {"model_path": self.weights}
        if path == "/server_info" and self.kind == "sglang":
            return 200, {"enable_lora": self.takes_adapters}
        if path == "/v1/load_lora_adapter" and self.takes_adapters:
            return 405, {"detail": "Method Not Allowed"}
        return 404, {"detail": "Not Found"}

    def post(self, path, body):
        if path == "/v1/chat/completions":
            return self._complete(body)
        if path == f"{self.routes}load_lora_adapter":
            config = json.loads(Path(body["lora_path"], "adapter_config.json").read_text())
            if config["r"] > self.most_rank or body["lora_name"] in self.adapters:
                return refusal(f"LoRA rank {config['r']} is too high, or the name is taken")
            self.adapters[body["lora_name"]] = body["lora_path"]
            self.loads.append(body)
        elif path == f"{self.routes}unload_lora_adapter":
            self.adapters.pop(body["lora_name"], None)
        else:
            return 404, {"detail": "Not Found"}
        return 200, "Success" if self.kind == "vllm" else {"success": True}

    def _complete(self, body):
        if self.kind == "sglang":
            adapter = body["model"].partition(":")[2] or None
        else:
            adapter = None if body["model"] == self.name else body["model"]
        if adapter and adapter not in self.adapters:
            return refusal(f"The model `{adapter}` does not exist.", 404)
        self.answered.append(adapter)
        self.bodies.append(body)
        return self.answer(body)


class _EngineHandler(_Handler):
    def do_GET(self):
        self._send(*self.server.get(self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(*self.server.post(self.path, body))


def adapter_settings(engine, weights, **changes):
    return {
        "model": {"name": "fake", "base_url": engine.url, "dtype": "float32"},
        "server.adapters": True,
        "train": {"base": weights, "lora_rank": 2, "epochs": 1, "learning_rate": 0.05},
        "train.precision": "float32",
        "iterations": 2,
        "tasks": "40,41",
        "play.max_tokens": 64,
        "revise": {"critic": "value", "max_revisions": 1, "max_good": 1},
        "eval": {"tasks": "test:1", "max_steps": 2},
        "promote.always": True,
    } | changes


def command(*more):
    """For `server.command`."""
    script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); "
    script += "from support.engines import main; main(*sys.argv[1:])"
    return [sys.executable, "-c", script, "{model}", "{host}", "{port}", *map(str, more)]


def main(model, host, port, habit="usual", starts=None):
    if starts:
        record = {"pid": os.getpid(), "model": model, "host": host}
        record["gpus"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        with Path(starts).open("a") as file:
            print(json.dumps(record), file=file)
    print(f"loading with the key {os.environ.get('OPENAI_API_KEY')}", flush=True)

    def answer(body):
        if habit == "dies" and len(engine.bodies) > 3:
            print("CUDA error: an illegal memory access", flush=True)
            os._exit(7)
        if habit == "never answers":
            threading.Event().wait()
        return completion(body)

    if habit == "fails":
        sys.exit("CUDA out of memory")
    if habit != "never ready":
        name = "another" if habit == "other weights" else model
        engine = FakeEngine("vllm", name, name, answer, int(port))
    threading.Event().wait()


def end_a_command(folder, model, signal, servers, *options):
    """Signals `collect` once its servers have started. Returns them, and those that live on."""
    server = json.dumps(command("never answers", starts := folder / "starts"))
    options = ["--model", model, "--set", f"server.command={server}", "--tasks=train:4", *options]
    collect = [sys.executable, "-m", "agent_r", "collect", "--out", folder / "run", *options]
    with subprocess.Popen(collect) as run:
        while len(found := starts_in(starts)) < servers:
            assert run.poll() is None
            time.sleep(0.05)
        processes = [psutil.Process(start["pid"]) for start in found]
        run.send_signal(signal)
    return found, psutil.wait_procs(processes, timeout=30)[1]


def starts_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
