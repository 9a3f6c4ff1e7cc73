"""Examples in other trainers' formats. In none of them can a masked turn be trained on."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_r.core.examples import Example, Preference
from agent_r.core.tree import Tree
from agent_r.core.turns import Message
from agent_r.runs.files import appearing

Row = dict[str, Any]


def _flagged(example: Example, flag: str, on_every_turn: bool = False) -> list[Row]:
    conversation = example.conversation()
    return [
        message._asdict()
        | (
            {flag: index in conversation.trained}
            if on_every_turn or message.role == "assistant"
            else {}
        )
        for index, message in enumerate(conversation.messages)
    ]


def _each_target(example: Example) -> Iterator[tuple[list[Message], Message]]:
    conversation = example.conversation()
    for index in sorted(conversation.trained):
        yield conversation.messages[:index], conversation.messages[index]


def _plain(messages: Iterable[Message]) -> list[Row]:
    return [message._asdict() for message in messages]


def _messages(example: Example) -> Iterator[Row]:
    fields = ("kind", "env", "task", "reward", "verified", "repaired", "iteration", "checkpoint")
    row = {"messages": _flagged(example, "loss"), "id": example.key}
    row |= {name: getattr(example, name) for name in (*fields, "critic", "reasons")}
    # The same keys in every row, since loaders infer one schema from the first rows.
    yield row | {
        "nodes": {key: example.nodes.get(key, -1) for key in ("good", "bad", "fork", "error")}
    }


def _flagged_only(example: Example) -> Iterator[Row]:
    yield {"messages": _flagged(example, "loss")}


def _axolotl(example: Example) -> Iterator[Row]:
    yield {"messages": _flagged(example, "training", on_every_turn=True)}


def _llama_factory(example: Example) -> Iterator[Row]:
    for (system, *history), reply in _each_target(example):
        turns = [
            {"from": "gpt" if message.role == "assistant" else "human", "value": message.content}
            for message in (*history, reply)
        ]
        yield {"system": system.content, "conversations": turns}


def _trl(example: Example) -> Iterator[Row]:
    for prompt, reply in _each_target(example):
        yield {"prompt": _plain(prompt), "completion": _plain([reply])}


def reference_row(example: Example, tree: Tree | None) -> Row:
    """The reference's layout, with its four opening messages and a final observation."""

    def log(turns: Iterable[Any], loss: bool | None = None) -> list[Row]:
        rows: list[Row] = _plain(
            [
                Message("system", "You are a helpful assistant."),
                Message("user", example.opening.instructions),
                Message("assistant", "Ok."),
                Message("user", example.opening.observation),
            ]
        )
        for turn in turns:
            rows.append({"role": "assistant", "content": turn.reply, "loss": loss or turn.loss})
            rows.append({"role": "user", "content": turn.outcome.observation})
        return rows

    judged = example.critic not in ("", "none")
    row = {"task_num": str(example.task), "revise_log": log(example.turns), "revise": judged}
    if example.kind == "revision" and tree and example.nodes:
        good, bad, error = (tree.nodes[example.nodes[key]] for key in ("good", "bad", "error"))
        feedback = {
            "revision_feedback": example.reasons,
            "action": error.turn.action,
            "obs": error.turn.outcome.observation,
            "judgement": "Bad",
        }
        row |= {
            "high_log": log(good.turns, loss=True),
            "low_log": log(bad.turns, loss=True),
            "task_description": example.opening.observation,
            "revise_feedback": [feedback] if judged and example.reasons else "",
        }
    return row


def preference_row(preference: Preference) -> Row:
    return {
        "prompt": _plain(preference.opening.conversation(preference.prefix)),
        "chosen": _plain([Message("assistant", preference.chosen.reply)]),
        "rejected": _plain([Message("assistant", preference.rejected.reply)]),
        "env": preference.env,
        "task": preference.task,
    }


@dataclass(frozen=True)
class Format:
    trainer_settings: str
    rows: Callable[[Example], Iterable[Row]] | None = None


FORMATS = {
    "messages": Format("Train only the assistant turns whose `loss` is true.", _messages),
    "xtuner": Format(
        "XTuner 0.2: dataset_map_fn=openai_map_fn. XTuner v1 reads the rows as they are.",
        _flagged_only,
    ),
    "ms-swift": Format(
        "ms-swift: swift sft --dataset FILE --loss_scale default --truncation_strategy delete",
        _flagged_only,
    ),
    "axolotl": Format(
        "axolotl, under `datasets`: type: chat_template, message_field_training: training, "
        "roles_to_train: [], train_on_eos: turn. "
        "Without message_field_training, nothing is masked.",
        _axolotl,
    ),
    "llama-factory": Format(
        "LLaMA-Factory: mask_history: true, and a cutoff_len above the longest row. In "
        'dataset_info.json: {"file_name": FILE, "formatting": "sharegpt", "columns": '
        '{"messages": "conversations", "system": "system"}}. '
        "Without mask_history, nothing is masked.",
        _llama_factory,
    ),
    "trl": Format(
        "TRL: SFTConfig(max_length=None, completion_only_loss=True). The default max_length would "
        "cut off the corrections.",
        _trl,
    ),
    "reference": Format("Train on `revise_log`, only where `loss` is true."),
    "preferences": Format("TRL: DPOTrainer with DPOConfig(max_length=None)."),
}


def write_rows(path: Path, rows: Iterable[Row]) -> int:
    count = 0
    with appearing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")
            count += 1
    return count
