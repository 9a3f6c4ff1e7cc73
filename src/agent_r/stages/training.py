"""Training: examples to a checkpoint that records where it came from."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agent_r.core.errors import AgentRError
from agent_r.core.examples import Conversation, Example
from agent_r.core.processes import find_program
from agent_r.core.progress import Share
from agent_r.core.seeds import derive_seed, digest, seeded
from agent_r.models.settings import ModelSettings
from agent_r.runs.files import appearing, write_record
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.manifest import work_shaped_by
from agent_r.runs.records import BASE, Lineage, Trained
from agent_r.stages.training_command import hand_over
from agent_r.stages.training_job import Job, carry_out
from agent_r.stages.training_processes import check_devices, launch
from agent_r.stages.workspace import Workspace
from agent_r.train import trackers
from agent_r.train.chat_data import chats_to_mix, read_chats
from agent_r.train.mixing import conversations_of, weighted
from agent_r.train.report import TrainingReport, Update
from agent_r.train.settings import TrainSettings


def trainable(workspace: Workspace, checkpoint: str) -> ModelSettings:
    """Where the weights of `checkpoint` can be loaded from. Raises if training could not start."""
    _check_means(workspace)
    settings = workspace.model_settings(checkpoint)
    if checkpoint == BASE and (base := workspace.settings.train.base):
        return settings.model_copy(update={"name": base, "base_url": None})
    if checkpoint == BASE and (settings.base_url or workspace.has_own_model or not settings.name):
        raise AgentRError(
            "Training needs the model's weights, and a served model does not give them. Name them "
            "with --set train.base=HUB_NAME_OR_FOLDER, or use `collect`, `revise` and `export` "
            "with your own trainer."
        )
    return settings


def _check_means(workspace: Workspace) -> None:
    settings, approvals = workspace.settings.train, workspace.approvals
    for name in settings.env_weights.keys() - workspace.envs.keys():
        raise AgentRError(
            f"train.env_weights.{name}: {name} is not among the environments "
            f"({', '.join(workspace.envs)})."
        )
    if settings.command:
        approvals.require("train.command")
        find_program(settings.command[0])
    if settings.launch:
        approvals.require("train.launch")
    if set(settings.trackers) - {"tensorboard"}:
        approvals.require("train.trackers")
    trackers.require_installed(settings.trackers)
    if settings.processes > 1:
        check_devices(workspace.settings.model, settings.processes)


def weighted_examples(
    workspace: Workspace, examples: Sequence[Example], number: int
) -> list[Example]:
    settings = workspace.settings
    rng = seeded(settings.seed, number, "weights")
    if not (mix := weighted(examples, settings.train.env_weights, rng)):
        raise AgentRError("train.env_weights leaves no example to train on. Raise a weight of 0.")
    return mix


def general_chats(workspace: Workspace) -> list[Conversation]:
    if not (file := workspace.settings.train.chat_data):
        return []
    chats = read_chats(Path(file))
    workspace.pin_file("train.chat_data", Path(file))
    return chats


def new_examples(workspace: Workspace, iteration: IterationFolder) -> bool:
    numbers = range(iteration.number, iteration.number + 1)
    return any(workspace.folder.examples(numbers, workspace.settings.revise.exclude))


async def train(workspace: Workspace, iteration: IterationFolder) -> Trained:
    settings, number = workspace.settings, iteration.number
    if not new_examples(workspace, iteration):
        raise AgentRError(
            f"Iteration {number} has no example to train on. Run `agent-r revise` first; "
            "if it keeps nothing, it says what to try."
        )
    numbers = range(0 if settings.train.keep_history else number, number + 1)
    examples = list(workspace.folder.examples(numbers, settings.revise.exclude))
    examples = weighted_examples(workspace, examples, number)
    rng = seeded(settings.seed, number, "chat")
    chats = general_chats(workspace)
    chats = chats and chats_to_mix(chats, len(examples), settings.train.agent_share, rng)
    parent = workspace.folder.model_of(iteration)
    return await fine_tune(workspace, number, parent, examples, chats, settings.train)


async def fine_tune(
    workspace: Workspace,
    number: int,
    parent: str,
    examples: Sequence[Example],
    chats: Sequence[Conversation],
    settings: TrainSettings,
) -> Trained:
    """A checkpoint is named after its data, so more data makes a new one and loses none."""
    folder, source = workspace.folder, trainable(workspace, parent)
    conversations = [*conversations_of(examples), *chats]
    data_hash = digest([digest(each.messages, sorted(each.trained)) for each in conversations])
    name = f"{f'iteration-{number}' if number else 'warm-start'}-{data_hash[:8]}"
    if lineage := folder.lineage(name):
        return Trained(str(folder.checkpoint(name)), lineage)

    await workspace.unload()
    workspace.progress.begin(f"Iteration {number}: train" if number else "Warm start", 1)
    from agent_r.models.weights import identity_of, release_memory

    identity = identity_of(source.name)
    if parent == BASE:
        folder.pin("train.base" if settings.base else "model.name", identity)
    # Other settings or weights under the same name must not go on from these save points.
    shaping = {k: v for k, v in workspace.settings.flat().items() if _shapes_weights(k)}
    unfinished = folder.checkpoint(".unfinished") / f"{name}-{digest(identity, shaping)[:8]}"
    seed = derive_seed(workspace.settings.seed, number, "train")
    reply_tokens = workspace.settings.play.max_tokens
    with appearing(folder.checkpoint(name)) as partial:
        job = Job(source, settings, seed, conversations, reply_tokens, unfinished, partial)
        lineage = Lineage(
            name=name,
            parent=source.name if parent == BASE else parent,
            parent_identity=identity,
            iteration=number,
            data=dict(Counter([*(example.kind for example in examples), *["chat"] * len(chats)])),
            data_hash=data_hash,
            example_ids=[example.key for example in examples],
            settings=settings.model_dump(mode="json"),
            training=await _run(workspace, job, name, examples),
        )
        write_record(partial / "lineage.json", lineage)
    shutil.rmtree(unfinished.parent, ignore_errors=True)
    release_memory()
    if too_long := lineage.training.too_long:
        workspace.progress.note(f"{too_long} rows do not fit the context and were left out.")
    return Trained(str(folder.checkpoint(name)), lineage)


def _shapes_weights(setting: str) -> bool:
    return setting == "model.context_tokens" or "checkpoints" in work_shaped_by(setting)


async def _run(
    workspace: Workspace, job: Job, name: str, examples: Sequence[Example]
) -> TrainingReport:
    logs, share = workspace.folder.path / "logs", Share(workspace.progress)
    if job.settings.command:
        report = await hand_over(job, examples, logs / f"{name}.log")
        share.reach(1)
        return report
    if point := job.save_point():
        workspace.progress.note(f"Training goes on after update {point.name}.")
    with trackers.tracking(job.settings.trackers, logs, workspace.folder.path.name, name) as track:

        def log(update: Update) -> None:
            track(update)
            share.reach(update.number / update.total)

        return await launch(job, log) if job.settings.processes > 1 else carry_out(job, log)
