from pathlib import Path

import pytest

from agent_r import Run

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("name", "serving", "training", "on_ray"),
    [("one-gpu", "1", 1, False), ("one-node", "8", 8, False), ("cluster", "1", 8, True)],
)
def test_a_ready_configuration_loads(name, serving, training, on_ray, tmp_path):
    settings = Run(tmp_path, config=ROOT / "configs" / f"8b-{name}.toml").settings
    words = settings.server.arguments(model=settings.model.name, port=1)
    assert words[:3] == ["vllm", "serve", settings.model.name]
    assert words[words.index("--tensor-parallel-size") + 1] == serving
    assert (settings.train.processes, bool(settings.ray_address)) == (training, on_ray)
    assert settings.train.lora_rank
    assert f"configs/8b-{name}.toml" in (ROOT / "docs" / "scaling.md").read_text()


def test_the_papers_experiment_loads(tmp_path):
    settings = Run(tmp_path, config=ROOT / "configs" / "paper-8b.toml").settings
    assert (len(settings.env), settings.revise.pairing) == (3, "published")
    assert not settings.train.lora_rank
