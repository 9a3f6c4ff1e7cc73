from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.doors import Corridor, Doors
from support.players import TEXTCRAFT, Scripted, WithoutSnapshots
from support.trees import search, shape

from agent_r import AgentRError, Outage, Outcome, Run
from agent_r.core.context import fit_history
from agent_r.core.errors import ContextOverflow
from agent_r.core.grammar import read_move
from agent_r.core.turns import Ending, Opening, Turn
from agent_r.search import SearchSettings

PAPER = SearchSettings(rollouts=8, depth=20, expansions=0, wins=0, guided=False)


def test_one_request_an_expansion_and_one_step_an_action_sequence():
    model = Scripted()
    tree, _ = search(TEXTCRAFT, 230, model, PAPER)
    sequences = {tuple(turn.action for turn in node.turns) for node in tree.nodes[1:]}
    assert len(model.requests) == sum(node.expansions for node in tree.nodes)
    assert tree.env_steps == len(sequences) < len(tree.nodes) - 1
    assert tree.root.visits == 8
    assert tree.root.total_reward == sum(node.reward for node in tree.nodes if node.ending)


def test_replay_grows_the_same_tree_as_snapshots():
    forked, replayed = (
        search(env, 230, Scripted(), PAPER)[0] for env in (TEXTCRAFT, WithoutSnapshots())
    )
    assert shape(forked) == shape(replayed)
    assert replayed.env_steps > forked.env_steps
    assert replayed.diverged == 0


@pytest.mark.parametrize("settings", [PAPER, SearchSettings()])
def test_a_tree_resumes_from_any_event(settings):
    whole, events = search(TEXTCRAFT, 327, Scripted(), settings)
    for cut in range(0, len(events), 5):
        assert shape(search(TEXTCRAFT, 327, Scripted(), settings, events[:cut])[0]) == shape(whole)


def test_uct_tries_every_child_and_then_favours_the_winner():
    def act(messages, rng):
        first = len(messages) == 2
        return f"{rng.random()}\n" + (rng.choice(["open red", "knock"]) if first else "open green")

    settings = PAPER.model_copy(update={"rollouts": 8, "depth": 2})
    children = search(Doors(), 0, Scripted(act), settings)[0].root.children
    assert {child.turn.action for child in children} == {"open red", "knock"}
    assert [child.visits for child in children if child.turn.action == "knock"] == [1] * sum(
        child.turn.action == "knock" for child in children
    )


def test_guided_search_gives_up_after_repeated_refusals():
    tree, _ = search(Doors(), 0, Scripted(lambda *_: "knock"), SearchSettings(patience=2))
    assert [node.ending for node in tree.nodes] == [None, None, None, Ending.LOST]


def test_a_node_is_sampled_again_before_a_refusal_is_followed_and_beside_a_win():
    def grown(right, resamples):
        def act(messages, rng):
            door = "green" if messages[-1].content == "opened" else "red"
            return f"open {door}" if rng.random() < right else f"knock {rng.random()}"

        settings = SearchSettings(wins=1, resamples=resamples, mistakes=0)
        return search(Doors(), 0, Scripted(act), settings)[0]

    stuck = grown(right=0, resamples=2)
    assert (stuck.root.expansions, len(stuck.root.children)) == (3, 12)
    assert max(node.expansions for node in stuck.nodes[1:]) == 1
    once, again = grown(0.3, resamples=0), grown(0.3, resamples=2)
    assert [node.expansions for node in once.wins[0].path()] == [1, 1, 0]
    assert [node.expansions for node in again.wins[0].path()] == [3, 3, 0]


@pytest.mark.parametrize("slips", [0, 0.5])
def test_mistakes_are_gathered_beside_a_win_while_they_keep_coming(slips):
    def act(messages, rng):
        door = "green" if messages[-1].content == "opened" else "red"
        return f"knock {rng.random()}" if rng.random() < slips else f"open {door}"

    model = Scripted(act)
    tree, _ = search(Doors(), 0, model, SearchSettings(wins=1, resamples=1, mistakes=20))
    refused = sum(node.turn.outcome.refused for node in tree.nodes[1:])
    assert 20 <= refused < 20 + 4 if slips else len(model.requests) == 4
    assert [request.min_p for request in model.requests][-2:] == [0, 0]
    once, _ = search(Doors(), 0, model, SearchSettings(wins=1, resamples=0))
    assert max(node.expansions for node in once.nodes) == 1


@pytest.mark.parametrize("reward", [0, 0.6])
def test_a_tree_that_shows_nothing_new_is_given_up_and_keeps_its_partial_reward(reward):
    class Treadmill(Doors):
        def start(self, task):
            return SimpleNamespace(observation="go", step=lambda _: Outcome("still here", reward))

    def grown(stall):
        return search(Treadmill(), 0, Scripted(lambda *_: "walk"), SearchSettings(stall=stall))[0]

    assert (grown(5).expansions, grown(0).expansions) == (1 + 5, 30)
    assert [node.reward for node in grown(5).nodes if node.is_end] == [0.6] * bool(reward)


def test_a_replay_that_diverges_is_counted():
    class Drifting(Doors):
        steps = 0

        def start(self, task):
            corridor, env = Corridor(("red", "green")), self

            def step(action):
                env.steps += 1
                return Outcome(f"clock {env.steps}")

            corridor.step = step
            return corridor

    settings = PAPER.model_copy(update={"depth": 3})
    assert search(Drifting(), 0, Scripted(lambda _, rng: rng.choice("abc")), settings)[0].diverged


def test_an_outage_is_an_error_and_never_a_loss(tmp_path):
    def act(messages, rng):
        if "green" in messages[1].content:
            raise Outage("down")
        return "knock"

    run = Run(tmp_path, {"tasks": "0,2", "eval.tasks": "0,2"}, envs=[Doors()], model=Scripted(act))
    collection, score = run.collect(), run.evaluate()
    assert (collection.trees, collection.errors) == (1, {"doors task 0": "down"})
    assert (score.episodes, score.errors) == (1, 1)


def test_a_reward_out_of_range_is_refused():
    class Generous(Doors):
        def start(self, task):
            corridor = super().start(task)
            corridor.step = lambda action: Outcome("wow", reward=100)
            return corridor

    with pytest.raises(AgentRError, match=r"0\.\.1"):
        search(Generous(), 0, Scripted(lambda *_: "knock"), PAPER)


def test_a_long_history_loses_its_oldest_whole_turns():
    opening = Opening("rules", "task")
    turns = [Turn(f"reply {n}", "", Outcome(f"seen {n}")) for n in range(10)]
    for kept in range(1, 11):
        fitted = fit_history(opening.conversation, turns, len, limit=2 + 2 * kept + 1)
        assert list(fitted) == opening.conversation(turns[-kept:])
    with pytest.raises(ContextOverflow):
        fit_history(opening.conversation, turns, len, limit=3)


def test_an_observation_beyond_the_context_ends_the_episode():
    class Wordy(Doors):
        def start(self, task):
            corridor = super().start(task)
            corridor.step = lambda action: replace(Outcome(""), observation="word " * 50_000)
            return corridor

    tree, _ = search(Wordy(), 0, Scripted(lambda *_: "knock"), PAPER)
    assert [node.ending for node in tree.nodes] == [None, Ending.CONTEXT_LIMIT]


def test_an_action_may_span_lines():
    reply = "Thought: query\nAction:\n```sql\nSELECT *\nFROM a_table\n```\nObservation: made up"
    assert read_move(reply) == ("query", "SELECT *\nFROM a_table")


def test_an_action_keeps_its_most_usual_thought():
    thoughts = iter(["A slip.", "The sign says red.", "The sign says red.", "No."])
    model = Scripted(lambda messages, rng: f"Thought: {next(thoughts)}\nAction: open red")
    tree, _ = search(Doors(), 0, model, SearchSettings(expansions=1))
    assert [turn.reply for turn in tree.nodes[-1].turns] == [
        "Thought: The sign says red.\nAction: open red"
    ]
