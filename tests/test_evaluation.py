import json
from dataclasses import replace

import pytest
from support.players import Scripted

from agent_r import AgentRError, Outcome, Run, Usage
from agent_r.core.turns import Ending, Opening, Turn
from agent_r.evaluate.episodes import PlayedEpisode
from agent_r.evaluate.scores import compare, score
from agent_r.runs.folder import RunFolder
from agent_r.stages.evaluation import stored_episodes
from agent_r.stages.promotion import decide


def episode(task, actions, won=False):
    """An upper-case action is refused."""
    turns = [Turn(action, action, Outcome(action, refused=action.isupper())) for action in actions]
    turns += [Turn("win", "win", Outcome("won", reward=1, done=True))] * won
    ending = Ending.WON if won else Ending.STEP_LIMIT
    return PlayedEpisode("env", task, Opening("", ""), turns, ending, Usage())


def test_the_figures():
    reflective = replace(episode(3, "abc"), reflections=(1,))
    result = score(
        [episode(0, "aB", won=True), episode(1, "BBB"), episode(2, "a", True), reflective], 1
    )
    assert (result.episodes, result.errors, result.score, result.success) == (4, 1, 50, 0.5)
    assert (result.steps, result.loop_rate, result.recovery_rate) == (2.75, 0.25, 0.5)
    assert result.needless_reflection_rate == 1 / 4
    assert result.endings == {"step_limit": 2, "won": 2}


def test_the_interval_of_a_success_rate_is_wilsons():
    episodes = [episode(task, "", won=task < 10) for task in range(40)]
    assert score(episodes, 0).interval == pytest.approx((14.19, 40.19), abs=0.01)
    assert score(episodes[10:], 0).interval == pytest.approx((0, 11.35), abs=0.01)


@pytest.mark.parametrize(
    ("actions", "won", "looped"),
    [("xababab", False, True), ("AAAb", True, True), ("aaa", True, False), ("abcab", False, False)],
)
def test_a_loop_is_a_cycle_to_no_effect(actions, won, looped):
    assert episode(0, actions, won).looped == looped


def test_loops_of_refusals_can_be_cut_short_without_changing_the_loop_rate(tmp_path):
    def played(action, stop_loops):
        settings = {"eval": {"tasks": "117", "max_steps": 9, "stop_loops": stop_loops}}
        run = Run(tmp_path / f"{action}{stop_loops}", settings, model=Scripted(lambda *_: action))
        return (result := run.evaluate()).steps, result.endings, result.loop_rate

    assert played("get 1 sugar", True) == (3, {"lost": 1}, 1)
    assert played("get 1 sugar", False) == played("get 1 sand", True) == (9, {"step_limit": 1}, 1)


def test_the_gate_compares_task_by_task():
    before = [episode(task, "a", won=task < 10) for task in range(40)]
    after = [episode(task, "a", won=task < 20) for task in range(40)]
    gain = compare(before, after, 40)
    assert (gain.before, gain.after, gain.difference) == (25, 50, 25)
    assert 10 <= gain.interval[0] < 25 < gain.interval[1] <= 42
    assert [decide(gain, margin)[0] for margin in (0, 25, 26)] == [True, True, False]
    assert decide(compare(before, before, 40), 0)[0]
    assert not decide(compare(after, before, 40), 0)[0]


def test_tasks_with_errors_leave_both_sides_and_too_many_block_promotion():
    episodes = [episode(task, "a", won=task < 10) for task in range(40)]
    few = compare(episodes[1:], episodes[:-1], 40)
    assert (few.tasks, few.errors, few.difference, decide(few, 0)[0]) == (38, 2, 0, True)
    promoted, reason = decide(compare(episodes, episodes[3:], 40), 0)
    assert not promoted
    assert "over 5%" in reason


def test_the_revision_test_continues_the_same_failures_for_every_model(tmp_path):
    settings = {"eval": {"tasks": "140-159", "max_steps": 12}}
    weak = Run(tmp_path / "weak", settings, model=Scripted(mistakes=0.8))
    failures = round(20 * (1 - weak.evaluate().success))
    originals = stored_episodes(RunFolder(weak.path).episodes("base"))
    cuts = []
    for seed, mistakes in enumerate((0.0, 0.9)):
        run = Run(
            tmp_path / str(seed), settings | {"seed": seed}, model=Scripted(mistakes=mistakes)
        )
        result = run.evaluate(from_failures=weak.path)
        assert result.episodes == failures
        assert (result.success > 0.5) == (mistakes == 0)
        continued = stored_episodes(next(run.path.glob("episodes/base/continued-*.jsonl")))
        for task, played in continued.items():
            assert 0 < played.supplied < len(originals[task].turns)
            assert played.turns[: played.supplied] == originals[task].turns[: played.supplied]
            assert len(played.turns) <= 12
        cuts.append({task: played.supplied for task, played in continued.items()})
    assert cuts[0] == cuts[1]


def test_evaluation_and_search_go_on_from_supplied_replies(tmp_path):
    file = tmp_path / "prefixes.jsonl"
    file.write_text(
        json.dumps({"task": 117, "replies": ["Action: get 1 sugar", "Action: get 1 sand"]})
    )
    model = Scripted(mistakes=0)
    run = Run(
        tmp_path / "run",
        {"search.prefixes": file, "tasks": "100-120", "eval.tasks": "0-199"},
        model=model,
    )
    assert run.evaluate(prefixes=file).steps == 4
    assert run.collect().trees == 1
    assert all(len(request.messages) >= 6 for request in model.requests)
    run.revise()
    (example,) = run.examples()
    assert [turn.loss for turn in example.turns] == [False, False, True, True]
    with pytest.raises(AgentRError, match="nothing to continue"):
        Run(run.path, {"eval.tasks": "test"}, model=model).evaluate(prefixes=file)
