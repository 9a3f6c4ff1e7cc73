import pytest
from support.checks import assert_true_examples, read_jsonl
from support.players import TEXTCRAFT, Scripted

from agent_r import AgentRError, Run
from agent_r.runs.exports import FORMATS


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"tasks": "40,58,200", "revise.max_revisions": 3}
    run = Run(tmp_path_factory.mktemp("run"), settings, model=Scripted(mistakes=0.6))
    run.collect()
    assert run.revise().kept["revision"]
    return run


def export(run, name, tmp_path):
    result = run.export(path := tmp_path / f"{name}.jsonl", name)
    rows = read_jsonl(path)
    assert result.rows == len(rows)
    assert result.trainer_settings
    return rows


def flagged(key, flag):
    return lambda row: [message["content"] for message in row[key] if message.get(flag)]


TRAINED_TURNS = {
    "messages": flagged("messages", "loss"),
    "xtuner": flagged("messages", "loss"),
    "ms-swift": flagged("messages", "loss"),
    "axolotl": flagged("messages", "training"),
    "reference": flagged("revise_log", "loss"),
    "llama-factory": lambda row: [row["conversations"][-1]["value"]],
    "trl": lambda row: [message["content"] for message in row["completion"]],
}


def targets(run):
    return [turn.reply for example in run.examples() for turn in example.turns if turn.loss]


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"preferences"}))
def test_every_format_trains_exactly_the_trained_turns(name, run, tmp_path):
    rows = export(run, name, tmp_path)
    assert [text for row in rows for text in TRAINED_TURNS[name](row)] == targets(run)


def load(path, tmp_path):
    from datasets import Dataset

    return Dataset.from_json(str(path), cache_dir=str(tmp_path / "cache"))


def trl_options(tmp_path):
    return {"output_dir": tmp_path, "max_length": None, "use_cpu": True, "bf16": False}


def test_trl_labels_exactly_the_trained_turns(run, tiny_model, tmp_path):
    from trl import SFTConfig, SFTTrainer

    export(run, "trl", tmp_path)
    config = SFTConfig(completion_only_loss=True, **trl_options(tmp_path))
    trainer = SFTTrainer(tiny_model, config, train_dataset=load(tmp_path / "trl.jsonl", tmp_path))
    labels = trainer.data_collator(list(trainer.train_dataset))["labels"]
    texts = [trainer.processing_class.decode(row[row != -100]) for row in labels]
    assert texts == [f"{reply}<|stop|>\n" for reply in targets(run)]


def test_trls_dpo_trainer_trains_on_the_preferences(run, tiny_model, tmp_path):
    from trl import DPOConfig, DPOTrainer

    for row in export(run, "preferences", tmp_path):
        game = TEXTCRAFT.start(row["task"])
        for reply, seen in zip(row["prompt"][2::2], row["prompt"][3::2], strict=True):
            assert game.step(TEXTCRAFT.read(reply["content"]).action).observation == seen["content"]
        chosen, rejected = (
            TEXTCRAFT.read(row[key][0]["content"]) for key in ("chosen", "rejected")
        )
        assert chosen.action != rejected.action
        assert not game.step(chosen.action).refused
    config = DPOConfig(max_steps=1, per_device_train_batch_size=1, **trl_options(tmp_path))
    dataset = load(tmp_path / "preferences.jsonl", tmp_path)
    loss = DPOTrainer(tiny_model, args=config, train_dataset=dataset).train().training_loss
    assert loss == pytest.approx(0.693, abs=0.01)


def test_rows_in_the_references_layout_import_again(run, tmp_path):
    export(run, "reference", tmp_path)
    other = Run(tmp_path / "other")
    assert other.import_reference(tmp_path / "reference.jsonl").examples == len(
        list(run.examples())
    )
    assert [example.key for example in other.examples()] == [
        example.key for example in run.examples()
    ]
    again = other.import_reference(tmp_path / "reference.jsonl")
    assert (again.examples, list(again.dropped)) == (0, ["duplicate"])


def test_an_imported_row_that_lies_is_dropped(run, tmp_path):
    run.export(path := tmp_path / "rows.jsonl", "reference")
    path.write_text(path.read_text().splitlines()[0].replace('"Got ', '"Got 99'))
    imported = Run(tmp_path / "other").import_reference(path)
    assert (imported.examples, imported.dropped) == (0, {"observation_changed": 1})


def test_the_references_own_files_import(outside_data, tmp_path):
    run = Run(tmp_path, {"revise.critic": "value"})
    imported = run.import_reference(outside_data / "reference-files")
    assert (imported.trees, imported.episodes) == (3, 1)
    assert imported.examples > 0
    assert {place.rpartition("/")[2] for place in imported.skipped} >= {
        "README.md",
        "rewrite_output.json",
    }
    assert run.revise().kept["revision"] > 0
    assert_true_examples(export(run, "messages", tmp_path))


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "other.json").write_text('{"hello": 1}')
    with pytest.raises(AgentRError, match="line 1: not a tree"):
        Run(tmp_path / "run").import_reference(tmp_path / "other.json")
