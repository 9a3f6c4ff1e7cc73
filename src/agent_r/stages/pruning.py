"""Freeing the disk of weights that nothing will load again."""

from pathlib import Path

from agent_r.runs.files import read_record
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import Summary


def prune_checkpoints(folder: RunFolder, keep: int) -> list[str]:
    """Remove the weights of all superseded checkpoints but the newest `keep`, and name them.

    A checkpoint is superseded once it has been judged, unless it is the incumbent, the latest
    iteration searched with it or made it, or the summary names it. The warm start never is.
    """
    iterations = folder.iterations()
    judged = [
        name for each in iterations if (made := each.decision()) and (name := made.checkpoint)
    ]
    needed = {*judged[-1:], *map(folder.model_of, [*iterations[-1:], folder.open_iteration()])}
    if summary := read_record(folder.summary, Summary):
        needed.add(Path(summary.checkpoint).name)
    # A folder may come from anyone, so neither a stored name nor a link may lead out of it.
    inside = {path.name for path in folder.path.glob("checkpoints/*") if path.resolve() == path}
    superseded = [name for name in judged if name in inside - needed]
    pruned = []
    for name in superseded[: max(0, len(superseded) - keep)]:
        if weights := list(folder.checkpoint(name).glob("*.safetensors*")):
            pruned.append(name)
        for path in weights:
            path.unlink()
    return pruned
