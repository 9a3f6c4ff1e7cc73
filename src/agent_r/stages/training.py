"""Training: examples to a checkpoint that records where it came from."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agent_r.core.errors import AgentRError
from agent_r.core.examples import Conversation, Example
from agent_r.core.seeds import derive_seed, digest, seeded
from agent_r.models.settings import ModelSettings
from agent_r.runs.files import appearing, write_record
from agent_r.runs.iteration_folder import IterationFolder
from agent_r.runs.records import BASE, Lineage, Trained
from agent_r.stages.workspace import Workspace
from agent_r.train.chat_data import chats_to_mix, read_chats
from agent_r.train.settings import TrainSettings


def trainable(workspace: Workspace, checkpoint: str) -> ModelSettings:
    """Where the weights of `checkpoint` can be loaded from."""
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
    conversations = [*(example.conversation() for example in examples), *chats]
    data_hash = digest([digest(each.messages, sorted(each.trained)) for each in conversations])
    name = f"{f'iteration-{number}' if number else 'warm-start'}-{data_hash[:8]}"
    if lineage := folder.lineage(name):
        return Trained(str(folder.checkpoint(name)), lineage)

    await workspace.unload()
    workspace.progress.begin(f"Iteration {number}: train" if number else "Warm start", 1)
    from agent_r.models.weights import identity_of, release_memory
    from agent_r.train.trainer import Trainer

    trainer = Trainer(source, settings, derive_seed(workspace.settings.seed, number, "train"))
    identity = identity_of(source.name)
    if parent == BASE:
        folder.pin("train.base" if settings.base else "model.name", identity)
    report = trainer.fit(conversations, workspace.settings.play.max_tokens, workspace.progress)
    if report.too_long:
        workspace.progress.note(f"{report.too_long} rows do not fit the context and were left out.")
    lineage = Lineage(
        name=name,
        parent=source.name if parent == BASE else parent,
        parent_identity=identity,
        iteration=number,
        data=dict(Counter([*(example.kind for example in examples), *["chat"] * len(chats)])),
        data_hash=data_hash,
        example_ids=[example.key for example in examples],
        settings=settings.model_dump(mode="json"),
        training=report,
    )
    with appearing(folder.checkpoint(name)) as partial:
        trainer.save(partial)
        write_record(partial / "lineage.json", lineage)
    del trainer
    release_memory()
    return Trained(str(folder.checkpoint(name)), lineage)
