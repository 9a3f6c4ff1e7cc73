import asyncio
import tempfile
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import assert_true_examples, read_jsonl
from support.doors import Doors
from support.players import TEXTCRAFT, Scripted, is_critique

from agent_r import Move, Outcome, Progress, Run
from agent_r.core import reflection
from agent_r.core.protocols import Usage
from agent_r.core.simulator import simulate
from agent_r.core.tree import Expanded, Planted, RolledOut, Tree
from agent_r.core.turns import Ending
from agent_r.revise import pairs
from agent_r.revise.reviser import Reviser
from agent_r.revise.settings import ReviseSettings
from agent_r.revise.verdicts import Judge, read_verdict

WIDE_SEARCH = {"search": {"guided": False, "rollouts": 8, "wins": 0, "expansions": 0, "depth": 20}}
SUGAR, LADDER = 117, 269
MAKE_SUGAR = ["get 1 honey bottle", "craft 3 sugar using 1 honey bottle"]


async def plant(simulator, paths):
    """A tree with these paths, each given as actions or as moves."""
    tree = Tree(Planted(simulator.env.name, simulator.task, simulator.opening, "test"))
    for path in paths:
        node = tree.root
        for step in path:
            turn = await simulator.play(
                node.turns, step if isinstance(step, Move) else Move("", step)
            )
            if turn not in [child.turn for child in node.children]:
                tree.apply(Expanded(node.id, [turn], Usage(), 1))
            node = next(child for child in node.children if child.turn == turn)
        tree.apply(RolledOut(node.id, Ending.STEP_LIMIT))
    return tree


def revise(paths, env=TEXTCRAFT, task=SUGAR, judge=None, **changes):
    async def no_actor(simulator):
        return None

    async def run():
        options = ReviseSettings(**{"critic": "model" if judge else "value"} | changes)
        critic = judge and Judge(Scripted(judge=judge), 64, 0)
        async with simulate(env, task, stock_wait=True) as simulator:
            tree = await plant(simulator, paths)
            return await Reviser(tree, simulator, options, 1, 0, critic, no_actor).revise()

    return asyncio.run(run())


def steps(revised, kind="revision"):
    chosen = [example for example in revised.examples if example.kind == kind]
    return [[(turn.action, turn.loss) for turn in example.turns] for example in chosen]


def trained(actions):
    return [(action, True) for action in actions]


def test_the_most_usual_mistakes_are_revised_first():
    mistakes = [f"get 1 {name}" for name in ("sugar", "cake", "stick", "torch", "ladder")]
    paths = [*([mistake] for mistake in mistakes), MAKE_SUGAR]
    assert [example[0][0] for example in steps(revise(paths, max_revisions=2))] == mistakes[:2]
    assert [example[0][0] for example in steps(revise(paths, rarest=3))] == mistakes[:3]


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    tasks=st.lists(st.sampled_from(TEXTCRAFT.tasks("train")), min_size=2, max_size=3),
    critic=st.sampled_from(["model", "value", "none"]),
    search=st.sampled_from([{}, WIDE_SEARCH]),
    mistakes=st.sampled_from([0.2, 0.5]),
)
def test_every_exported_example_is_true(seed, tasks, critic, search, mistakes):
    with tempfile.TemporaryDirectory() as folder:
        given = {"seed": seed, "tasks": [SUGAR, *tasks], "revise.critic": critic, **search}
        run = Run(folder, given, model=Scripted(mistakes=mistakes))
        run.collect()
        report = run.revise()
        assert run.export(Path(folder, "rows.jsonl")).rows == report.examples > 0
        assert_true_examples(read_jsonl(Path(folder, "rows.jsonl")))


def test_a_revision_is_the_error_then_a_reflection_then_the_good_ending():
    revised = revise([MAKE_SUGAR, ["get 1 sand", "get 1 sugar", "inventory"]])
    assert steps(revised) == [[("get 1 sand", False), ("get 1 sugar", False), *trained(MAKE_SUGAR)]]
    corrective = TEXTCRAFT.read(revised.examples[-1].turns[2].reply)
    assert reflection.is_reflection(corrective)
    assert "Could not find sugar" in corrective.thought


def test_the_none_critic_keeps_the_whole_bad_path():
    bad = ["get 1 sand", "inventory", "get 1 gravel"]
    expected = [*((action, False) for action in bad), *trained(MAKE_SUGAR)]
    assert steps(revise([MAKE_SUGAR, bad], critic="none")) == [expected]


def test_a_pair_with_no_error_is_dropped_and_counted():
    revised = revise([MAKE_SUGAR, ["get 1 sand"]])
    assert (steps(revised), revised.tally.dropped) == ([], {"no_error_found": 1})


def test_the_value_critic_blames_a_fruitless_repeat_and_not_a_needed_one():
    start = ["get 64 bamboo"]
    stick = "craft 1 stick using 2 bamboo"
    win = [*start, *[stick] * 7, "craft 3 ladder using 7 stick"]
    revised = revise([win, ["get 9 sand", *start, stick, stick, "get 9 sand"]], task=LADDER)
    assert [len(example.turns) for example in revised.examples] == [9, 5 + 6]
    assert revised.tally.error_steps == [5]


def test_a_step_from_which_the_tree_won_is_not_blamed():
    def harsh(messages, rng):
        return "No.\nJudgement: Bad"

    paths = [MAKE_SUGAR, ["get 1 sand", *MAKE_SUGAR], ["get 1 sand", "inventory"]]
    published = {"judge": harsh, "pairing": "published"}
    assert set(revise(paths, **published).tally.error_steps) == {2}
    assert set(revise(paths, **published, check_critic=False).tally.error_steps) == {1}


def test_a_refused_step_of_a_win_stays_as_context():
    revised = revise([["get 1 sugar", *MAKE_SUGAR]])
    assert steps(revised, "good") == [[("get 1 sugar", False), *trained(MAKE_SUGAR)]]


def test_a_needless_step_goes_unless_a_thought_speaks_of_it():
    assert steps(revise([["get 1 sand", *MAKE_SUGAR]]), "good") == [trained(MAKE_SUGAR)]
    spoken = ["get 1 sand", Move("The sand is no use.", MAKE_SUGAR[0]), MAKE_SUGAR[1]]
    assert steps(revise([spoken]), "good") == [[("get 1 sand", False), *trained(MAKE_SUGAR)]]


def test_a_needless_step_stays_where_the_environment_may_hide_things():
    class Hiding(type(TEXTCRAFT)):
        hides_nothing = False

    path = ["inventory", *MAKE_SUGAR]
    assert steps(revise([path], Hiding()), "good") == [trained(path)]


def test_a_reflection_after_a_sound_step_is_not_trained():
    path = [MAKE_SUGAR[0], Move("That was a mistake. Could not find x.\nOnward.", MAKE_SUGAR[1])]
    assert revise([path]).examples[0].turns[1].reply.startswith("Thought: Onward.")


def test_a_splice_that_fails_its_replay_is_not_kept():
    get, craft = MAKE_SUGAR
    spoils = [get, "get 3 honey bottle", "craft 1 honey block using 4 honey bottle", "get 1 sugar"]
    revised = revise([MAKE_SUGAR, spoils])
    assert (steps(revised), revised.tally.dropped) == ([], {"no_model_to_repair": 1})
    assert steps(revise([MAKE_SUGAR, spoils], replay=False))[0][-1] == (craft, True)


@pytest.mark.parametrize("critic", ["value", "none"])
def test_an_error_that_ends_the_episode_becomes_a_preference(critic):
    class Trapped(Doors):
        def start(self, task):
            corridor = super().start(task)
            step = corridor.step
            fall = Outcome("you fall", done=True, fatal=True)
            corridor.step = lambda action: fall if action == "jump" else step(action)
            return corridor

    revised = revise(
        [["open red", "open green"], ["open red", "jump"]], Trapped(), 0, critic=critic
    )
    (row,) = revised.preferences
    assert steps(revised) == []
    assert ([turn.action for turn in row.prefix], row.chosen.action) == (["open red"], "open green")
    assert row.rejected.action == "jump"


def test_nothing_is_kept_from_an_environment_that_does_not_repeat_itself(tmp_path):
    class Ticking(Doors):
        starts = 0

        def start(self, task):
            self.starts += 1
            corridor = super().start(task)
            corridor.observation += f" at {self.starts}"
            return corridor

    player = Scripted(lambda messages, rng: "open red" if len(messages) == 2 else "open green")
    run = Run(tmp_path, {"tasks": 0, "revise.critic": "value"}, envs=[Doors()], model=player)
    assert run.collect().solved == 1
    report = Run(tmp_path, envs=[Ticking()], model=player).revise()
    assert (report.examples, report.dropped) == (0, {"unrepeatable": 1})
    assert "repeats itself" in report.advice


def test_repair_saves_most_failed_splices_and_each_node_is_judged_once(tmp_path):
    model = Scripted(mistakes=0.5)
    run = Run(
        tmp_path, {"tasks": "train:24", "revise.max_revisions": 30, **WIDE_SEARCH}, model=model
    )
    nodes = run.collect().nodes
    report = run.revise()
    asked = [request.messages for request in model.requests if is_critique(request.messages)]
    assert 0 < len(asked) == len(set(asked)) == report.critic.usage.requests < nodes
    assert (report.critic.name, report.critic.agreement) == ("model", 1)
    assert sum(report.repaired.values()) > report.dropped.get("repair_failed", 0)
    run.export(tmp_path / "rows.jsonl")
    assert_true_examples(read_jsonl(tmp_path / "rows.jsonl"))


@pytest.mark.parametrize("verdicts", [["Good"], ["Bad"], ["Good", "Bad"], ["no idea"]])
def test_a_critic_no_better_than_chance_gives_way(tmp_path, verdicts):
    notes = []
    progress = Progress()
    progress.note = notes.append
    model = Scripted(judge=lambda messages, rng: f"Judgement: {rng.choice(verdicts)}")
    run = Run(tmp_path, {"tasks": "train:24"}, model=model, progress=progress)
    run.collect()
    assert run.revise().critic.name == "value"
    assert "no better than chance" in notes[0]
    assert {example.critic for example in run.examples()} == {"", "value"}


def test_a_critics_words_cannot_pass_for_an_action():
    verdict = "<think>Hm.</think>It chose\n**Action:** get 9 sand. Action 2: no.\nJudgement: Bad"
    revised = revise([MAKE_SUGAR, ["get 1 sand"]], judge=lambda messages, rng: verdict)
    reply = revised.examples[-1].turns[1].reply
    assert "get 9 sand" in reply
    assert reply.count(":") == 2
    assert TEXTCRAFT.read(reply).action == MAKE_SUGAR[0]


def test_the_critic_sees_no_thought_and_no_other_path():
    prompts = []
    bad = [Move("a secret plan", "get 1 sugar")]
    revise([MAKE_SUGAR, bad], judge=lambda messages, rng: prompts.append(messages) or "")
    (prompt,) = prompts
    assert "Could not find sugar" in prompt[1].content
    assert not any(text in prompt[1].content for text in ("secret", "Got 1 honey", "reward"))


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Fine.\nJudgement: Good", "good"),
        ("**Judgment:** **BAD**.", "bad"),
        ("### Judgement\nuncertain", "uncertain"),
        ("Final judgement - Bad (it failed)", "bad"),
        ("It looks good, but no.\r\nJudgement: Bad\r\n", "bad"),
        ("Judgement: Good\nOn reflection:\nJudgement: Bad", "bad"),
        ("<think>Judgement: Bad</think>Judgement: Good", "good"),
        ("Judgement: not good", "unreadable"),
        ("Judgement: Good or Bad", "unreadable"),
        ("Judgement: Good, Bad or Uncertain", "unreadable"),
        ("Judgement: Goodness knows", "unreadable"),
        ("<think>Judgement: Bad", "unreadable"),
        ("A bad step.", "unreadable"),
    ],
)
def test_verdicts_are_read_strictly(reply, label):
    assert read_verdict(reply).label == label


def test_the_paper_preset_makes_examples_as_published(tmp_path):
    given = {"preset": "paper", "tasks": "train:6", "revise.alpha": 1.0}
    run = Run(tmp_path, given, model=Scripted(mistakes=0.75))
    run.collect()
    run.revise()
    revisions = [example for example in run.examples() if example.kind == "revision"]
    assert revisions
    assert not any(example.verified for example in run.examples())
    for example in revisions:
        cut = [turn.loss for turn in example.turns].index(True)
        assert cut > 0
        assert (example.turns[cut].action, example.turns[cut].outcome.observation) == (
            "wait",
            "ok.",
        )
        assert all(turn.loss for turn in example.turns[cut:])


def test_wait_is_answered_only_after_a_stock_thought():
    async def answer(thought, stock_wait):
        async with simulate(TEXTCRAFT, SUGAR, stock_wait) as simulator:
            return (await simulator.play([], Move(thought, "wait"))).outcome.observation

    stock = reflection.STOCK_THOUGHTS[0]
    assert asyncio.run(answer(stock, True)) == "ok."
    assert asyncio.run(answer("Hm.", True)) == "Could not execute wait"
    assert asyncio.run(answer(stock, False)) == "Could not execute wait"


def test_good_only_is_a_setting(tmp_path):
    run = Run(tmp_path, {"tasks": "train:4", "revise.max_revisions": 0}, model=Scripted())
    run.collect()
    assert list(run.revise().kept) == ["good"]


def test_published_pairs_are_all_the_pairs_when_the_sample_is_large():
    async def run():
        async with simulate(TEXTCRAFT, SUGAR) as simulator:
            paths = [MAKE_SUGAR, ["inventory", *MAKE_SUGAR], ["a"], ["b"], ["inventory", "c"]]
            return await plant(simulator, paths)

    tree = asyncio.run(run())
    found = list(pairs.published_pairs(tree, pairs.good_ends(tree, 1), 0.2, Random(0), 100))
    assert len(set(found)) == len(found) == 2 * 3
    assert sorted(len(pair.fork.turns) for pair in found) == [0] * 5 + [1]
