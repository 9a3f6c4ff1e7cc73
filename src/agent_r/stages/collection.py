"""Search: tasks to trees."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from agent_r.core.concurrency import stopped_by
from agent_r.core.errors import AgentRError
from agent_r.core.progress import Share
from agent_r.core.protocols import Usage
from agent_r.core.scripts import read_prefixes
from agent_r.core.tasks import Task, refuse_test_tasks
from agent_r.core.tree import Event, Expanded, Planted, Tree
from agent_r.core.turns import Move
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.records import Collection
from agent_r.search import grow
from agent_r.stages.bench import Bench
from agent_r.stages.repeatability import never_replays
from agent_r.stages.workspace import Workspace

_NO_WIN = (
    "Search won no task. Try easier or more tasks (--tasks), a larger search (search.rollouts, "
    "search.expansions), a stronger model, or a warm start (warm_start.demonstrations)."
)


def tasks_to_search(workspace: Workspace) -> dict[Task, list[Move]]:
    """Each task, with the replies after which its search begins."""
    tasks: dict[Task, list[Move]] = {
        task: [] for task in workspace.select(workspace.settings.tasks)
    }
    if file := workspace.settings.search.prefixes:
        prefixes = read_prefixes(Path(file), workspace.envs)
        refuse_test_tasks(workspace.envs.values(), prefixes, "search")
        if not (tasks := {task: prefixes[task] for task in tasks if task in prefixes}):
            raise AgentRError(f"{file} has no prefix for any of the tasks. Name them in --tasks.")
    refuse_test_tasks(workspace.envs.values(), tasks, "search")
    return tasks


async def collect(
    workspace: Workspace, iteration: IterationFolder, only: Sequence[Task] = ()
) -> Collection:
    settings, prefixes = workspace.settings.search, tasks_to_search(workspace)
    if settings.prefixes:
        workspace.pin_file("search.prefixes", Path(settings.prefixes))
    todo = [task for task in only or prefixes if not iteration.totals(task)]
    checkpoint = workspace.folder.model_of(iteration)
    if todo:
        await workspace.load(checkpoint)

    async def search(task: Task, share: Share) -> None:
        def store(events: list[Event], done: float) -> None:
            iteration.add_events(task, events, anew=isinstance(events[0], Planted))
            share.reach(done)

        # Going on from half a rollout would take a replay.
        stored = [] if never_replays(workspace.settings) else iteration.events(task)
        job = partial(_search, iteration, checkpoint, task, prefixes[task], stored)
        await workspace.perform(job, store)

    errors = await workspace.each(f"Iteration {iteration.number}: search", todo, search)
    if not (totals := iteration.complete_trees().values()):
        raise stopped_by("Every task failed", next(iter(errors.values())))
    usage = Usage.total(tree.usage for tree in totals)
    solved, diverged = sum(tree.solved for tree in totals), sum(tree.diverged for tree in totals)
    if diverged:
        workspace.progress.note(f"{diverged} replayed steps gave another answer than at first.")
    return Collection(
        iteration=iteration.number,
        trees=len(totals),
        solved=solved,
        nodes=sum(tree.nodes for tree in totals),
        model_requests=usage.requests,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        env_steps=sum(tree.env_steps for tree in totals),
        diverged=diverged,
        errors=errors,
        advice=None if solved else _NO_WIN,
    )


async def _search(
    iteration: IterationFolder,
    checkpoint: str,
    task: Task,
    prefix: list[Move],
    stored: list[Event],
    bench: Bench,
    store: Callable[[list[Event], float], None],
) -> None:
    settings, model = bench.settings.search, await bench.model(checkpoint)
    most_expansions = settings.expansions or settings.rollouts * settings.depth
    async with bench.simulate(task) as simulator:
        # Written with the first answer, so that a failed start leaves no work to conflict with.
        unwritten: list[Event] = []
        if not (tree := iteration.tree_from(task, stored)):
            given = await simulator.replay(prefix)
            planted = Planted(*task, simulator.opening, model.identity, len(given))
            steps = [Expanded(at, [turn], Usage(), 1) for at, turn in enumerate(given)]
            tree, unwritten = Tree(planted, steps), [planted, *steps]
        actor = bench.actor(model, simulator, "search", iteration.number)
        async for event in grow(tree, actor, settings):
            done = max(tree.expansions / most_expansions, tree.root.visits / settings.rollouts)
            store([*unwritten, event], done)
            unwritten = []
            await bench.home.catch_up()  # so a lost worker costs a tree one request at most
