from collections import Counter
from random import Random

import pytest
from support.doors import Doors
from support.doors_run import settings

from agent_r import AgentRError, Outcome, Run, Usage
from agent_r.core.examples import Example
from agent_r.core.turns import Ending, Opening, Turn
from agent_r.evaluate.episodes import PlayedEpisode
from agent_r.evaluate.scores import compare, score
from agent_r.runs.folder import RunFolder
from agent_r.stages.promotion import decide
from agent_r.train.mixing import conversations_of, weighted


def played(env, wins, tasks):
    def episode(task, won):
        turns = [Turn("", "", Outcome("", float(won), done=True))]
        ending = Ending.WON if won else Ending.LOST
        return PlayedEpisode(env, task, Opening("", ""), turns, ending, Usage())

    return [episode(task, task < wins) for task in range(tasks)]


def test_the_score_is_the_mean_of_the_environments_scores():
    result = score(played("big", 90, 100) + played("small", 1, 10), 0)
    assert result.by_env == pytest.approx({"big": 90, "small": 10})
    assert (result.score, result.success) == pytest.approx((50, 0.5))
    assert result.interval_by_env["small"] == score(played("small", 1, 10), 0).interval


def test_the_interval_of_the_mean_covers_the_truth_95_times_in_100():
    rng, covered = Random(0), 0
    for _ in range(400):
        big, small = (sum(rng.random() < p for _ in range(n)) for p, n in ((0.8, 60), (0.3, 15)))
        low, high = score(played("big", big, 60) + played("small", small, 15), 0).interval
        covered += low <= 55 <= high
    assert 0.92 <= covered / 400 <= 0.98


def test_a_large_environment_cannot_outvote_a_small_one_at_the_gate():
    before = played("big", 50, 100) + played("small", 8, 10)
    comparison = compare(before, played("big", 60, 100) + played("small", 3, 10), 110)
    assert comparison.by_env == pytest.approx({"big": 10, "small": -50})
    assert (comparison.before, comparison.after) == pytest.approx((65, 45))
    assert comparison.difference == -20
    assert comparison.interval[0] < -20 < comparison.interval[1] < 0
    assert not decide(comparison, 0)[0]


def test_an_environment_that_could_not_be_played_blocks_promotion():
    before = played("big", 50, 100) + played("small", 2, 2)
    assert not decide(compare(before, played("big", 60, 100), 102), 0)[0]


def test_a_weight_is_how_often_an_epoch_uses_an_example():
    turns = [Turn("go", "go", Outcome(""), loss=True)]
    examples = [
        Example(env, task, "good", Opening("", ""), turns, 1)
        for env in "abcd"
        for task in range(10)
    ]
    mix = weighted(examples, {"a": 2.5, "b": 0.5, "c": 0}, Random(0))
    assert Counter(example.env for example in mix) == {"a": 25, "b": 5, "d": 10}
    assert set(Counter(each.task for each in mix if each.env == "a").values()) == {2, 3}
    assert len({conversation.group for conversation in conversations_of(mix)}) == 40


class Gates(Doors):
    name, instructions = "gates", "open gates"


@pytest.mark.slow
def test_two_environments_train_one_model(tiny_model, tmp_path):
    given = settings(tiny_model) | {"iterations": 1, "eval.tasks": "doors/test,gates/test:2"}
    with pytest.raises(AgentRError, match=r"env_weights\.gate: gate is not among"):
        Run(tmp_path / "a", given | {"train.env_weights.gate": 2}, envs=[Doors(), Gates()]).loop()
    run = Run(tmp_path / "b", given | {"train.env_weights.gates": 2}, envs=[Doors(), Gates()])
    summary = run.loop()
    assert summary.final.episodes == 6
    assert summary.final.score == pytest.approx(sum(summary.final.by_env.values()) / 2)
    assert set(summary.iterations[0].validation.by_env) == {"doors", "gates"}
    used = Counter(RunFolder(run.path).lineage(summary.iterations[0].checkpoint).example_ids)
    assert {(each.env, used[each.key]) for each in run.examples()} == {("doors", 1), ("gates", 2)}
