"""Training on demonstrations, for a model that cannot play at all yet."""

from collections import defaultdict
from pathlib import Path

from agent_r.core.errors import AgentRError
from agent_r.core.examples import Example, distinct
from agent_r.core.protocols import Solvable
from agent_r.core.scripts import Script, read_scripts
from agent_r.core.tasks import Task
from agent_r.core.turns import reward_of
from agent_r.revise.cleaning import mask_refused
from agent_r.revise.reviser import Revised
from agent_r.runs.records import BASE
from agent_r.stages.repeatability import require_repeatable
from agent_r.stages.training import fine_tune, weighted_examples
from agent_r.stages.workspace import Workspace


async def warm_start(workspace: Workspace) -> str:
    """The name of the checkpoint that searches first. Every search begins here."""
    await require_repeatable(workspace)
    folder, settings = workspace.folder, workspace.settings.warm_start
    start = folder.model_of(folder.iteration(1))
    if not settings.demonstrations:
        return start
    if start != BASE:
        if Path(settings.demonstrations).is_file():
            workspace.pin_file("warm_start.demonstrations", Path(settings.demonstrations))
        return start

    examples = list(distinct([await _play(workspace, script) for script in _scripts(workspace)]))
    by_task: defaultdict[Task, Revised] = defaultdict(Revised)
    for example in examples:
        by_task[Task(example.env, example.task)].examples.append(example)
    folder.iteration(0).clear()
    for task, revised in by_task.items():
        folder.iteration(0).store(task, revised)
    rate = settings.learning_rate or workspace.settings.train.learning_rate
    training = workspace.settings.train.model_copy(
        update={"epochs": settings.epochs, "learning_rate": rate}
    )
    mix = weighted_examples(workspace, examples, 0)
    return (await fine_tune(workspace, 0, BASE, mix, [], training)).lineage.name


def _scripts(workspace: Workspace) -> list[Script]:
    settings = workspace.settings.warm_start
    if settings.demonstrations == "solver":
        scripts = []
        for task in workspace.select(settings.tasks):
            if not isinstance(env := workspace.envs[task.env], Solvable):
                raise AgentRError(
                    f"{task.env} has no solver. Give warm_start.demonstrations a file."
                )
            if len(moves := list(env.solve(task.id))) <= (settings.max_steps or len(moves)):
                scripts.append(Script(task, moves, "warm_start.tasks"))
        if not scripts:
            raise AgentRError("warm_start.max_steps leaves no demonstration. Raise it.")
    else:
        scripts = read_scripts(Path(settings.demonstrations or ""), workspace.envs)
        workspace.pin_file("warm_start.demonstrations", Path(settings.demonstrations or ""))
    held_out = {
        Task(name, id_): split
        for name, env in workspace.envs.items()
        for split in ("validation", "test")
        for id_ in env.tasks(split)
    }
    for script in scripts:
        if split := held_out.get(script.task):
            raise AgentRError(
                f"{script.place}: {script.task} is a {split} task. Demonstrate training tasks only."
            )
    return scripts


async def _play(workspace: Workspace, script: Script) -> Example:
    """Observations come from the environment, never from the file."""
    async with workspace.simulate(script.task) as simulator:
        turns = await simulator.replay(script.moves)
    if (reward := reward_of(turns)) < workspace.settings.revise.alpha_at(1):
        raise AgentRError(
            f"{script.place}: the demonstration of {script.task} earns {reward:g} when played, "
            f"less than revise.alpha. Its last answer was {turns[-1].outcome.observation!r}."
        )
    turns = [turn.trained(index not in script.masked) for index, turn in enumerate(turns)]
    return Example(*script.task, "demonstration", simulator.opening, mask_refused(turns), reward)
