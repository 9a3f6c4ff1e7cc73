"""A job in several processes, started by `accelerate launch`. As a script, this is one of them."""

import asyncio
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from agent_r.core.errors import AgentRError
from agent_r.core.processes import Process
from agent_r.models.settings import ModelSettings
from agent_r.runs.files import append_lines, read_lines, read_record, write_record
from agent_r.stages.training_job import Job, carry_out
from agent_r.train.report import TrainingReport, Update

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
_SECONDS_BETWEEN_LOOKS = 0.25


def check_devices(model: ModelSettings, processes: int) -> None:
    import torch

    if not _on_cpu(model) and (devices := torch.accelerator.device_count()) < processes:
        raise AgentRError(f"train.processes is {processes}, with {devices} devices. Lower it.")


def _on_cpu(model: ModelSettings) -> bool:
    from agent_r.models.weights import choose_device

    return model.device == "cpu" or choose_device("auto").type == "cpu"


async def launch(job: Job, log: Callable[[Update], None]) -> TrainingReport:
    with tempfile.TemporaryDirectory(prefix="agent-r-") as temporary:
        exchange, logged = Path(temporary), 0
        write_record(exchange / "job.json", job)
        command = [*_launcher(job), "--module", __name__, temporary]
        with Process(command, env=_environment(job, exchange), grace=1) as process:
            status = None
            while status is None:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                status = process.status
                for update in islice(read_lines(exchange / "updates.jsonl", Update), logged, None):
                    log(update)
                    logged += 1
            if not status and (report := read_record(exchange / "report.json", TrainingReport)):
                return report
            # The first to fail has the cause. The rest fail because it has gone.
            cause = next(read_lines(exchange / "errors.jsonl", str), None)
            raise AgentRError(
                cause
                or f"`accelerate launch` ended with status {status}. Run the command again to "
                f"resume. Its last lines:\n{process.last_lines()}"
            )


def _launcher(job: Job) -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        unused_port = probe.getsockname()[1]  # accelerate demands one, and nothing listens on it
    options = {
        "num_processes": job.settings.processes,
        "num_machines": 1,
        "mixed_precision": "no",
        "dynamo_backend": "no",
        "main_process_port": unused_port,
        "rdzv_backend": "c10d",
        "rdzv_conf": "store_type=file",
    }
    # `--multi_gpu` is what starts several processes, on CPUs too.
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    return [*launcher, *(f"--{k}={v}" for k, v in options.items()), *job.settings.launch]


def _environment(job: Job, exchange: Path) -> dict[str, str]:
    threads = max(1, (psutil.cpu_count(logical=False) or 1) // job.settings.processes)
    return {
        "OMP_NUM_THREADS": str(threads),
        **os.environ,
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "PYTHONSAFEPATH": "1",  # import nothing from the working directory, which may be a run's
        "TMPDIR": str(exchange),
    }


def _work(exchange: Path) -> None:
    from agent_r.train.team import Replicas, Shards

    job = read_record(exchange / "job.json", Job)
    assert job
    on_cpu = _on_cpu(job.model)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    team = (Shards if job.settings.sharded else Replicas)(on_cpu, exchange / "store", rank, size)

    def log(update: Update) -> None:
        if team.leads:
            append_lines(exchange / "updates.jsonl", [update])

    report = carry_out(job, log, team)
    if team.leads:
        write_record(exchange / "report.json", report)
    team.leave()


if __name__ == "__main__":
    try:
        _work(Path(sys.argv[1]))
    except Exception as error:
        cause = str(error) if isinstance(error, AgentRError) else f"Training failed: {error!r}"
        with suppress(OSError):
            append_lines(Path(sys.argv[1]) / "errors.jsonl", [cause])
        raise
    # gloo's threads outlive their group, and abort the process if they free a tensor while
    # Python shuts down. Every file is closed by now.
    os._exit(0)
