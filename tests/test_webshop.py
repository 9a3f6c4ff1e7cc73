import json
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest
from support.checks import read_jsonl
from support.players import Scripted, is_critique
from support.webshop_catalogue import GOALS, shop_carelessly, shop_verdict, write_catalogue

from agent_r import AgentRError, Run
from agent_r.envs.webshop import WebShop, WebShopOptions, data
from agent_r.envs.webshop.catalogue import ATTRIBUTES, PRODUCTS
from agent_r.envs.webshop.goals import make_goals
from agent_r.envs.webshop.reward import reward
from agent_r.envs.webshop.words import words_of

SCORE_LINE = "Your score"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_catalogue(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def shop(folder):
    return open_shop(folder)


@pytest.fixture(scope="module")
def official(outside_data):
    return open_shop(outside_data / "webshop")


@pytest.fixture(scope="module")
def recorded(outside_data):
    return lambda name: json.loads((outside_data / "webshop" / f"{name}.json").read_text())


@pytest.fixture(autouse=True)
def private_folders(monkeypatch, tmp_path):
    monkeypatch.delenv(data.VARIABLE, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def mirror(tmp_path):
    """The address of a copy of the catalogue, and its folder."""
    served = write_catalogue(tmp_path / "served")
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", served
        server.shutdown()


def open_shop(folder, **options):
    return WebShop(WebShopOptions(data=str(folder), **options))


def visit(shop, *actions, color="red", size="small"):
    """The visit for the first mug, and the outcome of its last action."""
    wanted = (shop.products[0], {"color": color, "size": size})
    episode = shop.start([(goal.product, goal.options) for goal in shop.goals].index(wanted))
    return episode, [episode.step(action) for action in actions][-1]


def share_of_equal_rewards(shop, purchases, score):
    products, equal = {product.asin: product for product in shop.products}, 0
    for row in purchases:
        goal = replace(shop.goals[row["goal"]], ceiling=row["price_upper"])
        bought = replace(products[row["asin"]], price=row["price"])
        equal += score(goal, bought, row["options"].values()) == pytest.approx(row["reward"])
    return equal / len(purchases)


def test_the_catalogue_is_read_by_the_benchmarks_rules(shop):
    first, *_, bare = shop.products
    assert (len(shop.products), len(shop.tasks())) == (13, GOALS)
    assert (first.title, first.price_tag, bare.price_tag) == ("Alder Mug", "$12.5", "$100.0")
    assert first.options == {
        "color": ["red", "navy | white"],
        "size": ["small", "medium", "rectangular"],
    }
    assert shop.products[2].price_tag == "$5.0 to $45.0"
    assert shop.tasks("test") == [26, 53]


def test_prices_depend_on_their_seed_alone(shop, folder):
    prices = [[p.price for p in open_shop(folder, price_seed=seed).products] for seed in (0, 1)]
    assert prices[0] == [product.price for product in shop.products] != prices[1]
    assert prices[0][0] == prices[1][0] == 12.5
    assert all(goal.product.price < goal.ceiling for goal in shop.goals)


def test_browsing(shop):
    episode, results = visit(shop, "search[everyday]")
    assert "Page 1 (Total results: 12) [SEP] Next > [SEP] T0" in results.observation
    assert episode.step("click[< Prev]").refused
    second = episode.step("click[NEXT >]").observation
    assert "Page 2 (Total results: 12) [SEP] < Prev [SEP] Next >" in second
    assert episode.step(f"click[{results.observation.split(' [SEP] ')[5]}]").refused
    item = episode.step(f"click[{second.split(' [SEP] ')[6]}]").observation
    features = episode.step("click[features]").observation
    assert features.endswith("< Prev [SEP] Comes in a box. [SEP] Guaranteed for a year.")
    assert episode.step("click[Buy Now]").refused
    assert [episode.step("click[< prev]").observation for _ in range(2)] == [item, second]
    assert episode.step("click[Back to Search]").observation == episode.observation


@pytest.mark.parametrize(
    "action",
    [
        "",
        "wait",
        "search[]",
        "Search[mug]",
        "click[search]",
        "search[<a> x]",
        "search[<c>]",
        "[" * 9**5,
    ],
    ids=lambda action: action[:16],
)
def test_a_refused_action_repeats_the_page(shop, action):
    episode, outcome = visit(shop, action)
    assert outcome.refused and outcome.observation == episode.observation


@pytest.mark.parametrize(
    ("query", "hits"),
    [("mugs", 3), ("the", 0), ("\ud800", 0), ("<c> kitchen", 6), ("<q> lamps", 3), ("<r>", 13)],
    ids=ascii,
)
def test_searches(shop, query, hits):
    assert len(shop.index.search(query)) == hits
    assert shop.index.search(query) == shop.index.search(query)


def test_words_break_as_in_lucene():
    text = "The men's 3.5mm T-shirts, size:large (1,000 in U.S.A.)"
    assert words_of(text) == ["men", "3.5mm", "t", "shirts", "size:large", "1,000", "u.s.a"]


@pytest.mark.parametrize(
    ("clicks", "size", "expected"),
    [
        (["red", "small"], "small", 1),
        (["red", "medium", "small", "description", "< prev"], "small", 1),
        (["red", "medium"], "small", 0.75),
        (["red", "small", "< prev", "t000000000"], "small", 0.5),
        (["red", "rectangular"], "rectangular", 0.75),  # it is read as the colour `tan`
    ],
)
def test_options_count_while_the_item_stays_open(shop, clicks, size, expected):
    actions = [f"click[{label}]" for label in ("t000000000", *clicks, "buy now")]
    _, outcome = visit(shop, "search[alder mug]", *actions, size=size)
    assert (outcome.reward, outcome.done) == (expected, True)
    assert f"{SCORE_LINE} (min 0.0, max 1.0) [SEP] {float(expected)} " in outcome.observation
    assert shop.for_critic(outcome.observation).endswith("Goal [SEP] None")


def test_a_snapshot_keeps_its_own_options(shop):
    episode, item = visit(shop, "search[alder mug]", "click[t000000000]", "click[red]")
    other = episode.fork()
    assert other.step("click[small]") == item and not item.refused
    assert [each.step("click[buy now]").reward for each in (other, episode)] == [1, 0.75]


def test_a_reply_is_read_leniently(shop):
    for reply in (
        "Action: `click[a | b]`.",
        "So.\nAction:\nclick[a | b]\nclick[c]",
        "click[a | b]",
    ):
        assert shop.read(reply).action == "click[a | b]"


def test_every_expected_goal(official, recorded):
    """Where a price is a range, the recorded ceiling is that of one random price within it."""
    cheapest, dearest = (
        make_goals(
            replace(product, price=pick(product.price_range)) for product in official.products
        )
        for pick in (min, max)
    )
    assert len(official.goals) == 6910
    for row in recorded("expected_goals"):
        goal, low, high = (goals[row["index"]] for goals in (official.goals, cheapest, dearest))
        assert (goal.product.asin, goal.options) == (row["asin"], row["options"])
        assert goal.product.wanted_attributes == row["attributes"]
        if row["price_is_range"]:
            assert low.ceiling <= row["price_upper"] <= high.ceiling
            goal = replace(goal, ceiling=row["price_upper"])
        assert goal.text == row["instruction"]


def test_the_splits_are_the_papers(official, outside_data):
    paper = json.loads((outside_data / "splits" / "webshop.json").read_text())
    assert official.tasks("test") == paper["test"]
    assert sorted([*official.tasks("train"), *official.tasks("validation")]) == paper["train"]


def test_search_agrees_with_lucene(official, recorded):
    rows = recorded("expected_search")
    found = [[hit.asin for hit in official.index.search(row["query"])] for row in rows]
    for depth, least in ((1, 0.97), (50, 0.97)):
        same = sum(a[:depth] == b["hits"][:depth] for a, b in zip(found, rows, strict=True))
        assert same >= least * len(rows)


def test_rewards_agree_with_the_benchmarks(official, recorded):
    purchases, by_asin = recorded("expected_rewards"), recorded("title_nouns")
    nouns = {product.title: by_asin[product.asin] for product in official.products}
    assert share_of_equal_rewards(official, purchases, partial(reward, nouns=nouns.get)) == 1
    assert share_of_equal_rewards(official, purchases, official.score) >= 0.94


@pytest.mark.slow
def test_as_many_goals_as_in_the_benchmark_cannot_be_met_in_full(official):
    scores = [official.score(goal, goal.product, goal.options.values()) for goal in official.goals]
    assert sum(score < 1 for score in scores) == 458


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("en_core_web_lg"), reason="spaCy's en_core_web_lg is missing")
def test_rewards_agree_with_the_real_tagger(outside_data, recorded):
    shop = open_shop(outside_data / "webshop", tagger="en_core_web_lg")
    assert share_of_equal_rewards(shop, recorded("expected_rewards"), shop.score) >= 0.99


def test_recorded_pages_word_for_word(official, outside_data):
    compared, over = 0, False
    for row in read_jsonl(outside_data / "agentgym-transcripts" / "webshop.jsonl"):
        answer = row["response"]
        if row["status"] == 200 and row["path"] == "/reset":
            episode, over = official.start(row["body"]["session_id"]), False
            assert episode.observation == answer[0]
        elif row["status"] == 200 and row["path"] == "/step":
            if over and row["body"]["action"].startswith("click"):
                continue  # a click on the receipt, which no episode reaches
            outcome = episode.step(row["body"]["action"])
            assert (outcome.observation, outcome.reward) == (answer["state"], answer["reward"])
            over, compared = outcome.done, compared + 1
            assert over == answer["done"]
    assert compared == 25


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("spacy"), reason="spaCy is missing")
def test_titles_are_tagged_once_in_another_process(folder, tmp_path, monkeypatch):
    """The stand-in model takes only `mug` and `kettle` for nouns."""
    (info := tmp_path / "en_core_web_sm-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: en_core_web_sm\nVersion: 1\n")
    (model := tmp_path / "en_core_web_sm.py").write_text(
        "import spacy\n"
        "def load(**_):\n"
        "    nlp = spacy.blank('en')\n"
        "    pattern = [{'LOWER': {'IN': ['mug', 'kettle']}}]\n"
        "    nlp.add_pipe('attribute_ruler').add([pattern], {'POS': 'NOUN'})\n"
        "    return nlp\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    actions = ("search[alder kettle]", "click[t000000003]", "click[buy now]")
    assert visit(open_shop(folder), *actions)[1].reward == 0.5
    assert visit(open_shop(folder, tagger="en_core_web_sm"), *actions)[1].reward == 0
    model.write_text("raise OSError('damaged')")
    assert visit(open_shop(folder, tagger="en_core_web_sm"), *actions)[1].reward == 0
    next((tmp_path / "cache").rglob("*.json")).write_text('{"cut')
    with pytest.raises(AgentRError, match=r"failed \(OSError: damaged\)"):
        open_shop(folder, tagger="en_core_web_sm")


@pytest.mark.skipif(find_spec("en_core_web_sm"), reason="the model is installed")
def test_a_missing_tagger_is_not_passed_over(folder):
    with pytest.raises(AgentRError, match="spacy download en_core_web_sm"):
        open_shop(folder, tagger="en_core_web_sm")


def test_without_the_extra_the_package_imports_and_says_what_to_install():
    script = (
        "import sys; sys.modules['bm25s'] = None; import agent_r.envs.webshop as w; w.WebShop()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "AgentRError: WebShop needs" in done.stderr


def test_files_with_a_bom_and_crlf_read_like_clean_ones(shop, tmp_path):
    for file in write_catalogue(tmp_path / "saved").iterdir():
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    texts = [[goal.text for goal in each.goals] for each in (shop, open_shop(tmp_path / "saved"))]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (PRODUCTS, "<html>", "line 1: not valid JSON"),
        (PRODUCTS, '[\n{"asin": "A"}]', "line 2: name: Field required"),
        (PRODUCTS, "", "No product"),
        (ATTRIBUTES, '{"A": 1}', "line 1: A:"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, message):
    (write_catalogue(tmp_path / "bad") / file).write_text(content)
    with pytest.raises(AgentRError, match=message):
        open_shop(tmp_path / "bad")


@pytest.mark.slow
def test_from_no_data_to_playing(cli, mirror):
    play = ("play", "--env", "webshop", "--task", 0)
    assert "Run `agent-r fetch webshop`" in cli(*play, fails=True)
    assert cli("fetch", "webshop", "--from", mirror[0], "--json")["fetched"] == [
        PRODUCTS,
        ATTRIBUTES,
    ]
    assert "already" in cli("fetch", "webshop", "--from", mirror[0])
    assert "Total results: 3" in cli(*play, stdin="search[mug]\n")


def test_the_variable_names_the_folder_unless_the_option_does(folder, monkeypatch, tmp_path):
    monkeypatch.setenv(data.VARIABLE, str(folder))
    assert len(WebShop().tasks()) == GOALS
    with pytest.raises(AgentRError, match=r"fetch webshop --to '.*no where'"):
        open_shop(tmp_path / "no where")


def test_the_published_files_are_checked_by_their_hashes(mirror, monkeypatch, tmp_path):
    url, served = mirror
    monkeypatch.setattr(data, "SOURCE", url)
    with pytest.raises(AgentRError, match="not the published file"):
        data.fetch_data(tmp_path / "to")
    for file in served.iterdir():
        hashed = subprocess.check_output(["git", "hash-object", file], text=True)
        monkeypatch.setitem(data.GIT_HASHES, file.name, hashed.strip())
    assert data.fetch_data(tmp_path / "to") == [PRODUCTS, ATTRIBUTES]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "404"), ("<html>Sign in", "nothing was saved"), (" " * 10**5, "too large")],
    ids=["missing", "page", "large"],
)
def test_a_failed_fetch_leaves_nothing(mirror, monkeypatch, tmp_path, content, message):
    url, served = mirror
    monkeypatch.setattr(data, "MAX_FILE_BYTES", 50_000)
    (served / ATTRIBUTES).unlink()
    if content:
        (served / ATTRIBUTES).write_text(content)
    with pytest.raises(AgentRError, match=message):
        data.fetch_data(tmp_path / "to", url)
    assert not any((tmp_path / "to").iterdir())


def test_a_fetch_keeps_a_file_that_is_there(mirror, tmp_path):
    own = write_catalogue(tmp_path / "to") / PRODUCTS
    own.write_text(edited := own.read_text().replace("Alder", "Aspen"))
    (tmp_path / "to" / ATTRIBUTES).unlink()
    assert data.fetch_data(tmp_path / "to", mirror[0]) == [ATTRIBUTES]
    assert own.read_text() == edited


@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "paper"}, {"preset": "paper", "revise.critic": "none"}],
    ids=["default", "paper", "direct"],
)
def test_no_model_ever_reads_the_score(folder, tmp_path, settings):
    player = Scripted(shop_carelessly, shop_verdict)
    chosen = {"env": "webshop", "env_options.webshop.data": str(folder), "tasks": "train:4"}
    run = Run(tmp_path / "run", chosen | {"search.depth": 8} | settings, model=player)
    run.collect()
    run.revise()
    run.export(tmp_path / "rows.jsonl")
    run.export(tmp_path / "pairs.jsonl", "preferences")
    rows = (tmp_path / "rows.jsonl").read_text()
    judged = [str(request.messages) for request in player.requests if is_critique(request.messages)]
    assert any("Thank you" in text for text in judged) or settings.get("revise.critic")
    assert ("Thank you" in rows) == bool(settings)
    assert SCORE_LINE not in str(player.requests) + rows + (tmp_path / "pairs.jsonl").read_text()


@pytest.mark.slow
def test_collect_revise_train_and_evaluate(shop, folder, tiny_model, tmp_path):
    settings = {
        "env": "webshop",
        "env_options.webshop.data": str(folder),
        "tasks": "train:6",
        "revise.max_revisions": 4,
        "train": {"base": str(tiny_model), "epochs": 1},
        "eval.max_steps": 10,
    }
    run = Run(tmp_path / "run", settings, model=Scripted(shop_carelessly, shop_verdict))
    assert run.collect().solved >= 4
    assert run.revise().kept["revision"] >= 6
    for example in run.examples():
        episode = shop.start(example.task)
        assert [episode.step(turn.action) for turn in example.turns] == [
            t.outcome for t in example.turns
        ]
        assert example.verified and example.reward == example.turns[-1].outcome.reward >= 0.75
        assert not any(turn.loss and turn.outcome.refused for turn in example.turns)
    trained = run.train()
    assert trained.lineage.data["revision"] >= 6
    assert run.evaluate().score > 0
    after = settings | {"model.name": trained.checkpoint, "play.max_tokens": 8, "eval.max_steps": 2}
    score = Run(tmp_path / "after", after).evaluate()
    assert (score.episodes, score.errors) == (2, 0)
