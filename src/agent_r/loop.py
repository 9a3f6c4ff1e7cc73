"""Search, revise, train, evaluate, promote, and round again."""

import time
from dataclasses import replace

from agent_r.runs.files import write_record
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.records import BASE, Iteration, Summary
from agent_r.runs.task_sets import record_tasks
from agent_r.stages.collection import collect, tasks_to_search
from agent_r.stages.evaluation import evaluate
from agent_r.stages.promotion import decide, validation_tasks
from agent_r.stages.pruning import prune_checkpoints
from agent_r.stages.revision import revise
from agent_r.stages.training import general_chats, new_examples, train, trainable
from agent_r.stages.warm_start import warm_start
from agent_r.stages.workspace import Workspace


async def run_loop(workspace: Workspace) -> Summary:
    settings, folder = workspace.settings, workspace.folder
    tests = workspace.select(settings.eval.tasks)
    searched, held_out = tasks_to_search(workspace), validation_tasks(workspace)
    general_chats(workspace)  # fail now, not in an hour
    trainable(workspace, BASE)
    record_tasks(folder.task_sets, "search", settings.tasks, searched)
    record_tasks(folder.task_sets, "promotion", settings.promote.tasks, held_out)
    record_tasks(folder.task_sets, "score", settings.eval.tasks, tests)

    start = await warm_start(workspace)
    before = await evaluate(workspace, start, tests, "Score at the start")
    iterations: list[Iteration] = []
    for number in range(1, settings.iterations + 1):
        place = folder.iteration(number)
        iterations.append(iteration := place.decision() or await iterate(workspace, place))
        if not iteration.checkpoint:
            break
        workspace.progress.expect(iteration.seconds * (settings.iterations - number))

    final, last = iterations[-1].incumbent, iterations[-1]
    after = before if final == start else await evaluate(workspace, final, tests, "Final score")
    summary = Summary(
        start=before.score(),
        final=after.score(),
        gain=None if final == start else after.compared_with(before),
        iterations=iterations,
        warm_start=None if start == BASE else start,
        checkpoint=workspace.model_settings(final).name,
        advice=None if last.checkpoint else last.reason,
        report=str(folder.report),
    )
    write_record(folder.summary, summary)
    return summary


async def iterate(workspace: Workspace, place: IterationFolder) -> Iteration:
    began, incumbent = time.monotonic(), workspace.folder.model_of(place)
    title = f"Iteration {place.number}"
    collection = await collect(workspace, place)
    revision = await revise(workspace, place)
    iteration = Iteration(place.number, incumbent, collection, revision)
    if not new_examples(workspace, place):
        # Left open, so that the same command with more tasks goes on from here.
        advice = collection.advice or revision.advice or "revise.exclude leaves out every example."
        return replace(iteration, reason=advice)

    tasks = validation_tasks(workspace)
    before = await evaluate(workspace, incumbent, tasks, f"{title}: validate the incumbent")
    candidate = (await train(workspace, place)).lineage.name
    after = await evaluate(workspace, candidate, tasks, f"{title}: validate the checkpoint")
    if tasks:
        validation = after.compared_with(before)
        promoted, reason = decide(validation, workspace.settings.promote.margin)
    else:
        validation, promoted, reason = None, True, "promote.always is set"

    iteration = replace(iteration, checkpoint=candidate, validation=validation, promoted=promoted)
    iteration = replace(iteration, reason=reason, seconds=round(time.monotonic() - began, 1))
    place.record(iteration)
    prune_checkpoints(workspace.folder, workspace.settings.train.keep_checkpoints)
    workspace.progress.note(f"{title}: {'promoted' if promoted else 'not promoted'}; {reason}.")
    return iteration
