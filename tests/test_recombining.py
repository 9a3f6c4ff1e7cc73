import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import assert_true_examples, read_jsonl
from support.players import TEXTCRAFT, Scripted, WithoutSnapshots
from support.trees import search, shape

from agent_r import Outcome, Run
from agent_r.envs.textcraft import TextCraft
from agent_r.search import SearchSettings

IRON_BLOCK = 246
SETTINGS = SearchSettings(width=16, depth=14, wins=1, resamples=0)


def actions(node):
    return [turn.action for turn in node.turns]


def all_at_once(task):
    """Names every step of the solution, and some detours, but only as its first move."""
    steps = [
        *dict.fromkeys(move.action for move in TEXTCRAFT.solve(task)),
        "inventory",
        "get 1 sand",
    ]

    def act(messages, rng):
        action = rng.choice(steps) if len(messages) == 2 else "get 1 nothing"
        return f"Thought: That was a mistake.\nI {action}.\nAction: {action}"

    return Scripted(act)


def test_replies_given_too_early_and_too_seldom_are_put_into_a_win():
    model = all_at_once(IRON_BLOCK)
    tree, _ = search(TEXTCRAFT, IRON_BLOCK, model, SETTINGS)
    (win,) = tree.wins
    assert sorted(actions(win)) == sorted(move.action for move in TEXTCRAFT.solve(IRON_BLOCK))
    assert all(turn.reply.startswith(f"Thought: I {turn.action}.") for turn in win.turns[1:])
    assert len(model.requests) == tree.expansions == len(win.turns)
    assert all(node.children[0].turn.outcome.refused for node in win.path()[1:-1])
    assert tree.env_steps > len(tree.nodes)


def test_a_route_is_followed_to_its_end_when_no_request_is_left():
    model = all_at_once(IRON_BLOCK)
    tree, _ = search(TEXTCRAFT, IRON_BLOCK, model, SETTINGS.model_copy(update={"expansions": 1}))
    assert (len(tree.wins), len(model.requests)) == (1, 1)


class Secretive(TextCraft):
    hides_nothing = False


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        (Secretive(), {}),
        (WithoutSnapshots(), {}),
        (TEXTCRAFT, {"recombine": False}),
        (TEXTCRAFT, {"guided": False}),
        (TEXTCRAFT, {"depth": 5}),
    ],
)
def test_nothing_is_recombined_where_it_must_not_be(env, changes):
    settings = SETTINGS.model_copy(update=changes)
    assert not search(env, IRON_BLOCK, all_at_once(IRON_BLOCK), settings)[0].wins


def test_a_tree_resumes_in_the_middle_of_a_route():
    whole, events = search(TEXTCRAFT, IRON_BLOCK, all_at_once(IRON_BLOCK), SETTINGS)
    for cut in range(len(events)):
        resumed, _ = search(TEXTCRAFT, IRON_BLOCK, all_at_once(IRON_BLOCK), SETTINGS, events[:cut])
        assert shape(resumed) == shape(whole)


def test_a_route_that_no_longer_wins_is_given_up():
    class Jammed(TextCraft):
        observation = ""

        def start(self, task):
            return self

        def fork(self):
            return self

        def step(self, action):
            return Outcome("jammed", refused=True)

    _, events = search(TEXTCRAFT, IRON_BLOCK, all_at_once(IRON_BLOCK), SETTINGS)
    tree, _ = search(Jammed(), IRON_BLOCK, all_at_once(IRON_BLOCK), SETTINGS, events[:2])
    assert tree.complete
    assert not tree.wins


@settings(max_examples=15)
@given(task=st.sampled_from(TEXTCRAFT.tasks("train")))
def test_every_step_of_a_recombined_win_is_needed(task):
    tree, _ = search(TEXTCRAFT, task, all_at_once(task), SETTINGS.model_copy(update={"width": 64}))
    for win in tree.wins:
        for left_out in range(len(win.turns) + 1):
            game, rest = TEXTCRAFT.start(task), actions(win)
            del rest[left_out : left_out + 1]
            assert any(game.step(action).won for action in rest) == (left_out == len(win.turns))


def test_examples_from_a_recombined_win_are_true(tmp_path):
    given = {"tasks": str(IRON_BLOCK), "search": SETTINGS.model_dump(), "revise.critic": "value"}
    run = Run(tmp_path / "run", given, model=all_at_once(IRON_BLOCK))
    assert run.collect().solved == 1
    assert run.revise().kept["revision"] > 1
    run.export(tmp_path / "rows.jsonl")
    assert_true_examples(read_jsonl(tmp_path / "rows.jsonl"))
