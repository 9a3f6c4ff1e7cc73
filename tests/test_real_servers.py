import shutil

import pytest
from support.real_servers import running, transformers_serve, write_gguf

from agent_r import Run
from agent_r.core.tasks import Task
from agent_r.runs.folder import RunFolder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = pytest.mark.slow


def search(folder, name, url, **changes):
    settings = {
        "model": {"name": name, "base_url": url},
        "tasks": 40,
        "play.max_tokens": 8,
        "search": {"guided": False, "rollouts": 1, "depth": 2},
        "eval": {"tasks": 40, "max_steps": 2},
    }
    run = Run(folder, settings | changes)
    collection = run.collect()
    assert (collection.trees, collection.errors) == (1, {})
    assert collection.prompt_tokens > collection.completion_tokens > 0
    assert (run.evaluate().episodes, run.evaluate().errors) == (1, 0)
    tree = RunFolder(folder).iteration(1).tree(Task("textcraft", 40))
    assert len(tree.root.children) > 2  # the siblings differ, so their seeds did
    return tree


def test_transformers_serve(tiny_model, tmp_path):
    with transformers_serve(tiny_model) as url:
        assert len(search(tmp_path, tiny_model, url).nodes) > 6


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
def test_llama_server_with_fewer_slots_than_siblings_and_a_short_context(tmp_path):
    weights = write_gguf(MODEL, tmp_path / "model.gguf")
    with running("llama-server", "--model", weights, "--parallel", 2, "--ctx-size", 1024) as url:
        tree = search(tmp_path / "run", "any", url, **{"search.depth": 16})
    assert max(len(node.turns) for node in tree.nodes) == 16
