"""The gate between a new checkpoint and the next search."""

from agent_r.core.errors import AgentRError
from agent_r.core.tasks import Task, refuse_test_tasks
from agent_r.evaluate.scores import Comparison, too_many_errors
from agent_r.stages.workspace import Workspace


def validation_tasks(workspace: Workspace) -> list[Task]:
    """The tasks of `promote.tasks` that this run never trains on."""
    settings, folder = workspace.settings, workspace.folder
    if settings.promote.always:
        return []
    tasks = workspace.select(settings.promote.tasks)
    refuse_test_tasks(workspace.envs.values(), tasks, "promotion")
    seen = set(workspace.select(settings.tasks))
    for iteration in [folder.iteration(0), *folder.iterations()]:
        seen.update(
            iteration.tasks("trees"), iteration.tasks("examples"), iteration.tasks("imported")
        )
    if not (held_out := [task for task in tasks if task not in seen]):
        raise AgentRError("Every task in promote.tasks is also trained on. Hold some out.")
    return held_out


def decide(comparison: Comparison, margin: float) -> tuple[bool, str]:
    """Whether to promote, and why."""
    if too_many_errors(comparison):
        return False, f"{comparison.errors} validation tasks could not be played, which is over 5%"
    promoted = comparison.difference >= margin
    verdict = "reaches" if promoted else "misses"
    return (
        promoted,
        f"{comparison.difference:+.1f} on validation {verdict} the margin of {margin:g}",
    )
