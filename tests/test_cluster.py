"""Ray. What needs a cluster is in `on_a_cluster.py`, and runs in a network of its own."""

import sys

import pytest
from support.players import Scripted
from support.ray_cluster import run_isolated, why_not

from agent_r import AgentRError, Run
from agent_r.runs.files import write_record
from agent_r.runs.folder import RunFolder


@pytest.mark.slow
@pytest.mark.parametrize("group", ["TestResults", "TestFaults", "TestWeights", "TestAddresses"])
def test_on_two_local_nodes(group, tmp_path):
    if reason := why_not():
        pytest.skip(reason)
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    tests = f"tests/on_a_cluster.py::{group}"
    status, output = run_isolated(sys.executable, "-m", "pytest", tests, *options)
    assert status == 0, output


def test_a_strangers_folder_cannot_choose_the_cluster(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    Run(tmp_path, {"tasks": 40}, model=Scripted()).collect()
    manifest = RunFolder(tmp_path).require()
    manifest.settings["ray_address"] = "127.0.0.1:6379"
    write_record(tmp_path / "run.json", manifest)
    with pytest.raises(AgentRError, match="not named for this folder"):
        Run(tmp_path, {"tasks": 41}, model=Scripted()).collect()
    assert Run(tmp_path, {"tasks": 41, "ray_address": None}, model=Scripted()).collect().trees == 2


def test_without_ray_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(AgentRError, match=r"--ray-address needs.*ray"):
        Run(tmp_path, {"tasks": 40, "ray_address": "auto"}, model=Scripted()).collect()
