"""Finding out, before any tokens are spent, that an environment cannot be searched."""

from agent_r.core.errors import AgentRError
from agent_r.envs import BUILT_IN
from agent_r.envs.checks import PLAIN_ROLLOUTS, Checks
from agent_r.settings import Settings
from agent_r.stages.workspace import Workspace

_TASKS_TRIED = 3


def never_replays(settings: Settings) -> bool:
    """Whether each task is played once, straight through, and its record taken as it is."""
    search = settings.search
    branches = search.width > 1 or (search.guided and search.resamples > 0)
    return not (branches or settings.revise.replay)


async def require_repeatable(workspace: Workspace) -> None:
    """Tries each of the user's environments that has no tree yet.

    An exception proves nothing here: it is an outage of its task, once that is searched.
    """
    settings = workspace.settings
    searched = {task.env for task in workspace.folder.iteration(1).tasks("trees")}
    for name, env in workspace.envs.items():
        if name in BUILT_IN or name in searched:
            continue
        tasks = [task.id for task in workspace.select(settings.tasks) if task.env == name]
        checks = Checks(env, tasks[:_TASKS_TRIED])
        needed = () if never_replays(settings) else ("resets", "replay", "isolation", "snapshots")
        for check in needed if tasks else ():
            if check == "isolation" and settings.concurrency == 1:
                continue
            if (finding := await checks.run(check)).result != "failed":
                continue
            if check in ("resets", "replay"):
                raise AgentRError(f"{name} cannot be replayed. {finding.detail} {PLAIN_ROLLOUTS}")
            raise AgentRError(f"{name} fails the check of its {check}. {finding.detail}")
