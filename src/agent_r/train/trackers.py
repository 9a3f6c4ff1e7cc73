"""Each update's figures, to TensorBoard or Weights & Biases through accelerate's trackers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agent_r.core.errors import AgentRError
from agent_r.train.report import Update


def require_installed(names: Sequence[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise AgentRError(f"train.trackers names {name}. Install it: pip install {name}")


@contextmanager
def tracking(
    names: Sequence[str], logs: Path, run: str, checkpoint: str
) -> Iterator[Callable[[Update], None]]:
    """Gives the function that logs an update. Each checkpoint is one run of the tracker's."""
    trackers: list[Any] = []

    def log(update: Update) -> None:
        figures = ("loss", "learning_rate", "gradient_norm")
        for tracker in trackers:
            tracker.log({name: getattr(update, name) for name in figures}, step=update.number)

    with ExitStack() as stack:
        for name in dict.fromkeys(names):
            trackers.append(tracker := _start(name, logs, run, checkpoint))
            stack.callback(tracker.finish)
        yield log


def _start(name: str, logs: Path, run: str, checkpoint: str) -> Any:
    import accelerate.tracking  # type: ignore[import-untyped]

    logs.mkdir(exist_ok=True)
    if name == "tensorboard":
        tracker = accelerate.tracking.TensorBoardTracker(checkpoint, logs / name)
    else:
        tracker = accelerate.tracking.WandBTracker(
            "agent-r", name=checkpoint, group=run, dir=str(logs)
        )
    try:
        accelerate.PartialState()  # which the trackers ask whether this is the main process
        tracker.start()
    except Exception as error:
        raise AgentRError(
            f"Cannot start {name}: {error} Mend that, or unset train.trackers."
        ) from None
    return tracker
