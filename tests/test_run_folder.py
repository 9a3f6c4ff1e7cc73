import asyncio
import json

import pytest
from support.players import Scripted

from agent_r import AgentRError, Run
from agent_r.core.errors import ModelUnavailable
from agent_r.settings import parse_assignment

SETTINGS = {"tasks": "train:6", "revise.critic": "value"}


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path / "run", SETTINGS, model=Scripted())
    run.collect()
    return run


def test_order_and_concurrency_do_not_change_the_examples(run, tmp_path):
    other = Run(
        tmp_path / "other", SETTINGS | {"tasks": "train:3", "concurrency": 1}, model=Scripted()
    )
    other.collect()
    other.revise()
    other = Run(other.path, {"tasks": "train:6", "concurrency": 5}, model=(model := Scripted()))
    assert other.collect() == run.collect()
    assert len({request.messages[1] for request in model.requests}) == 3
    assert other.revise() == run.revise()
    assert list(other.examples()) == list(run.examples())


def test_another_seed_gives_other_trees(run, tmp_path):
    assert (
        Run(tmp_path / "other", SETTINGS | {"seed": 1}, model=Scripted()).collect() != run.collect()
    )


@pytest.mark.parametrize(
    "change", [{"search.width": 2}, {"seed": 1}, {"env_options.textcraft.instructions": "Win."}]
)
def test_a_setting_that_would_change_stored_work_is_refused_by_name(run, change):
    before = (run.path / "run.json").read_text()
    with pytest.raises(AgentRError, match=next(iter(change))):
        Run(run.path, change, model=Scripted()).collect()
    assert (run.path / "run.json").read_text() == before


def test_other_weights_are_refused(run):
    other = Scripted()
    other.identity = "retrained"
    with pytest.raises(AgentRError, match=r"model\.name was 'scripted'"):
        Run(run.path, {"tasks": "train:7"}, model=other).collect()


def test_a_stage_that_has_not_run_may_still_be_set_and_later_only_with_out(run, tmp_path):
    Run(run.path, {"revise.critic": "none"}, model=Scripted()).revise()
    retry = Run(run.path, {"revise.critic": "value"}, model=Scripted())
    with pytest.raises(AgentRError, match=r"revise\.critic was 'none'"):
        retry.revise()
    assert retry.revise(tmp_path / "new") == retry.revise(tmp_path / "new")
    for folder, critic in ((run.path, "none"), (tmp_path / "new", "value")):
        assert {example.critic for example in Run(folder).examples()} == {"", critic}


def test_a_torn_last_line_is_made_again(run):
    expected = run.collect()
    for path in run.path.glob("iterations/1/trees/*/*"):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) * 2 // 3])
        assert run.collect().nodes == expected.nodes
        assert path.read_bytes().count(b"\n") == whole.count(b"\n")


def test_a_damaged_file_is_named(run):
    path = next(run.path.glob("iterations/1/trees/*/*"))
    path.write_text("nonsense\n" + path.read_text())
    with pytest.raises(AgentRError, match=f"{path.name}, line 1 is damaged"):
        run.revise()


def test_a_later_format_is_refused(run):
    (run.path / "run.json").write_text('{"format": 99}')
    with pytest.raises(AgentRError, match="Upgrade"):
        Run(run.path)


def test_nothing_of_the_users_is_overwritten(run, tmp_path):
    with pytest.raises(AgentRError, match="holds other files"):
        Run(tmp_path, SETTINGS, model=Scripted()).collect()
    (earlier := tmp_path / "rows.jsonl").write_text("precious")
    with pytest.raises(AgentRError, match="nothing to export"):
        run.export(earlier)
    assert earlier.read_text() == "precious"
    run.revise()
    with pytest.raises(AgentRError, match="run's own files"):
        run.export(run.path / "run.json")


def test_a_failed_start_does_not_bind_the_folder(tmp_path):
    with pytest.raises(ModelUnavailable):
        Run(tmp_path, {"search.width": 2}).collect()
    assert Run(tmp_path, SETTINGS | {"search.width": 3}, model=Scripted()).collect().trees == 6


def test_repairs_wait_for_a_model(tmp_path):
    wide = {
        "tasks": "train:24",
        "search": {"guided": False, "rollouts": 8, "wins": 0},
        "revise.critic": "none",
    }
    Run(tmp_path, wide, model=Scripted(mistakes=0.6)).collect()
    assert Run(tmp_path).revise().dropped["no_model_to_repair"] > 0
    report = Run(tmp_path, model=Scripted()).revise()
    assert report.repaired
    assert "no_model_to_repair" not in report.dropped


def test_excluded_examples_are_left_out(run):
    run.revise()
    first, *rest = run.examples()
    assert list(Run(run.path, {"revise.exclude": [first.key]}).examples()) == rest


def test_it_works_inside_a_running_event_loop(run):
    async def notebook_cell():
        return run.revise()

    assert asyncio.run(notebook_cell()).examples > 0


def test_later_layers_of_settings_win(tmp_path):
    config = tmp_path / "run.toml"
    config.write_bytes(
        b'\xef\xbb\xbfpreset = "paper"\r\n\r\n[search]\r\nwidth = 2\r\ndepth = 9\r\n'
    )
    given = dict(map(parse_assignment, ["search.depth=5", "revise.critic=value", "tasks=40"]))
    settings = Run(tmp_path / "run", given, config=config).settings
    assert (settings.search.guided, settings.search.width, settings.search.depth) == (False, 2, 5)
    assert (settings.revise.critic, settings.tasks) == ("value", "40")
    assert [settings.revise.alpha_at(n) for n in (1, 2, 3, 4)] == [0.5, 0.7, 1, 1]


def test_the_manifest_records_versions_and_identities(run):
    manifest = json.loads((run.path / "run.json").read_text())
    assert (manifest["format"], manifest["identities"]) == (1, {"model.name": "scripted"})
    assert manifest["settings"]["search"]["width"] == 4
    assert manifest["versions"]["textcraft"] == "0.0.3"


def test_a_preset_revises_trees_that_were_grown_without_it(run, tmp_path):
    Run(run.path, {"preset": "paper"}, model=Scripted()).revise(tmp_path / "paper")
    paper = Run(tmp_path / "paper")
    assert paper.settings.search == run.settings.search
    assert {example.verified for example in paper.examples()} == {False}
    with pytest.raises(AgentRError, match="for the trees stored here"):
        Run(run.path, {"preset": "paper"}, model=Scripted()).collect()
