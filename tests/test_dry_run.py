import pytest
from support.doors import Doors
from support.doors_run import settings

from agent_r import Run


def test_the_estimate_is_near_what_the_run_then_uses(tiny_model, tmp_path):
    run = Run(tmp_path / "run", settings(tiny_model) | {"iterations": 1}, envs=[Doors()])
    estimate = run.dry_run()
    assert not run.path.exists()

    (iteration,) = (summary := run.loop()).iterations
    requests = iteration.collection.model_requests + 2 * summary.start.usage.requests
    requests += 2 * summary.final.usage.requests
    stored = sum(path.stat().st_size for path in run.path.glob("*/**/*.*"))
    assert estimate.tasks_tried == 8 < iteration.collection.trees
    assert estimate.requests == pytest.approx(requests, rel=0.35)
    assert estimate.examples == pytest.approx(iteration.revision.examples, rel=0.35)
    assert estimate.disk_gb == pytest.approx(stored / 1e9, rel=0.2)
    assert 0 < estimate.hours[0] <= estimate.hours[1]


def test_a_dry_run_that_wins_nothing_says_what_it_could_not_count(serve, cli, tmp_path):
    server = serve(lambda body: (200, {"choices": [{"message": {"content": "Action: nap"}}]}))
    model = ["--model", "fake", "--base-url", server.url, "--set", "train.base=unused"]
    limits = ["--set", "search.expansions=2", "--set", "eval.max_steps=2"]
    estimate = cli("run", "--dry-run", "--out", "run", *model, *limits, "--json")
    assert estimate["requests"] > 50 * len(server.bodies)
    assert estimate["advice"].startswith("Training is not counted")
    assert not (tmp_path / "run").exists()
