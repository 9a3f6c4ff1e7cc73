"""The page in headless Chromium, both as one file and as served."""

import re
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from support.browser import CHROMIUM, chromium
from support.players import Scripted
from support.shown_run import MARKUP, ODD_NAME, Ladder, make_run, open_run, rename_oddly

from agent_r import Run
from agent_r.core.tasks import Task
from agent_r.core.turns import Outcome, Turn
from agent_r.runs.files import as_json
from agent_r.runs.folder import RunFolder
from agent_r.stages.evaluation import stored_episodes

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]
VIEWS = ("Overview", "Trees", "Examples", "Before and after")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the page's policy or an outside request."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    own = ("file:", "blob:", "data:", "http://127.0.0.1:")
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield page
    assert page.evaluate("window.ran") is None
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("shown") / "run")


@pytest.fixture(scope="module", params=["file", "served"])
def url(request, made):
    with made[0].view() as viewer:
        yield Path(made[0].report().path).as_uri() if request.param == "file" else viewer.url


def after(page, act):
    """Do something that changes the view, and wait for the new one."""
    page.evaluate("document.querySelector('main')?.removeAttribute('aria-busy')")
    act()
    page.wait_for_selector("main[aria-busy=false]")
    assert page.get_by_role("alert").all_text_contents() == []


def visit(page, url, view="Overview"):
    after(page, lambda: page.goto(url))
    if view != "Overview":
        after(page, page.locator("header").get_by_role("link", name=view).click)


def pick(page, option, value):
    after(page, lambda: page.select_option(f"select[name={option}]", value))


def drawn(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.evaluate("document.querySelector('canvas').toDataURL()")


def selected(page):
    return int(re.search(r"node=(\d+)", page.url)[1])


def test_the_overview(page, url, made):
    _, decision, (start, final) = made
    visit(page, url)
    figures = [f"{start.score:.1f}", f"{final.score:.1f}", f"{final.score - start.score:+.1f}"]
    assert page.locator(".stat b").all_inner_texts()[:3] == figures
    for name in ("All environments", "textcraft", Ladder.name, "Loss: iteration 1"):
        expect(page.get_by_role("img", name=name, exact=True)).to_be_visible()
    for text in (decision.reason, "Recovers", "Pairs of paths", "Time by stage", "4,321"):
        expect(page.locator("main")).to_contain_text(text)
    after(page, page.get_by_role("link", name="Revisions kept").click)
    expect(page.get_by_role("heading", name="Bad branch")).to_be_visible()


def test_a_tree_by_keyboard_and_pointer(page, url, made):
    visit(page, url, "Trees")
    after(page, page.locator(".list a", has_text="textcraft").first.click)
    task = Task("textcraft", int(page.locator("h1").inner_text().split()[-1]))
    nodes = RunFolder(made[0].path).iteration(1).tree(task).nodes
    page.keyboard.press("Home")
    for _ in range(60):
        page.keyboard.press("ArrowRight")
    win = nodes[selected(page)]
    assert win.turn.outcome.won
    shown = page.locator(".conversation .observation").all_text_contents()
    assert shown == [turn.outcome.observation for turn in win.turns]
    page.keyboard.press("ArrowLeft")
    assert selected(page) == win.parent.id
    after(page, page.reload)
    expect(page.locator(".conversation h2")).to_have_text(f"Node {win.parent.id}")

    fitted, box = drawn(page), page.locator("canvas").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 90, y + 40, steps=3)
    page.mouse.up()
    panned = drawn(page)
    page.mouse.wheel(0, -300)
    page.wait_for_timeout(100)
    assert len({fitted, panned, drawn(page)}) == 3
    assert selected(page) == win.parent.id
    page.get_by_role("button", name="Fit").click()
    assert drawn(page) == fitted
    for down in range(0, int(box["height"]), 15):  # along the first step's column
        page.mouse.click(
            box["x"] + 30 + (box["width"] - 60) / max(len(n.turns) for n in nodes), box["y"] + down
        )
        if nodes[selected(page)].parent is nodes[0]:
            break
    expect(page.locator(".conversation .turn")).to_have_count(1)
    before = page.locator("h1").inner_text()
    after(page, lambda: page.keyboard.press("j"))
    assert page.locator("h1").inner_text() != before


def test_no_two_nodes_overlap(page, url):
    visit(page, url)
    parents = [None, *(max(0, id_ - 1 - id_ * id_ % 17) for id_ in range(1, 400))]
    places = page.evaluate("nodes => layOut(nodes)", [{"parent": each} for each in parents])
    spots = sorted((place["column"], place["row"]) for place in places)
    assert all(a != b or low - high > 0.999 for (a, high), (b, low) in pairwise(spots))


def test_an_example_and_its_place_in_the_tree(page, url, made):
    visit(page, url, "Examples")
    examples = {example.key: example for example in made[0].examples()}
    for choice in page.locator(".choices a").all():
        after(page, choice.click)
        example = examples[re.search(r"example=(\w+)", page.url)[1]]
        turns = page.locator(".turn:not(.sides details .turn)").all()
        assert ["trained" in turn.get_attribute("class") for turn in turns] == [
            turn.loss for turn in example.turns
        ]
        if example.kind == "revision":
            revision, address = example, page.url
            bad, good = (page.locator(f".sides > .{side}") for side in ("bad", "good"))
            assert bad.bounding_box()["y"] == good.bounding_box()["y"]
            assert bad.locator(".quote p").text_content() == example.reasons
            assert good.locator("mark").text_content() == good.locator(".quote p").text_content()
    visit(page, address)
    assert MARKUP in page.locator("main").text_content()
    expect(page.locator("main img")).to_have_count(0)
    after(page, page.get_by_role("link", name="See it in the tree").click)
    expect(page.locator(".conversation h2")).to_have_text(f"Node {revision.nodes['error']}")
    after(page, page.go_back)
    assert page.url == address


def test_before_and_after(page, url, made):
    run, decision, _ = made
    old, new = (
        stored_episodes(RunFolder(run.path).episodes(name))
        for name in ("base", decision.checkpoint)
    )
    tests = list(old)[12:]  # the validation tasks were played first
    wanted = {
        "fixed": [t for t in tests if new[t].ending == "won" != old[t].ending],
        "broken": [t for t in tests if old[t].ending == "won" != new[t].ending],
        "looping": [t for t in tests if old[t].looped or new[t].looped],
    }
    visit(page, url, "Before and after")
    for change, tasks in wanted.items():
        pick(page, "show", change)
        names = page.locator(".list a > :first-child").all_text_contents()
        assert sorted(names) == sorted(f"{task.env} {task.id}" for task in tasks) != []
        task = next(t for t in tasks if f"{t.env} {t.id}" == page.locator("h1").text_content())
        for column, side in zip(page.locator(".sides > *").all(), (old, new), strict=True):
            shown = column.locator(".observation").all_text_contents()
            assert shown == [turn.outcome.observation for turn in side[task].turns]
    pick(page, "show", "all")
    pick(page, "tasks", "validation")
    page.get_by_label("Find").fill("textcraft")
    expect(page.locator(".list a")).to_have_count(6)


def test_a_corrected_action_is_shown_beside_what_the_agent_wrote(page, url):
    visit(page, url)
    turn = Turn("Action: open door", "open door", Outcome("Open."), written="opn the door")
    text = page.evaluate("turn => turnBlock(turn, 1).textContent", as_json(turn))
    assert "Action: open door\nThe agent wrote: opn the door" in text


def test_light_and_dark(page, url):
    page.emulate_media(color_scheme="dark")
    visit(page, url, "Trees")
    dark = drawn(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 28)")
    page.get_by_role("button", name="Light").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    assert drawn(page) != dark


def test_an_address_that_names_nothing_says_so(page, url):
    for fragment in ("nowhere", "trees/none/1", "examples/textcraft/x", "episodes/textcraft/9999"):
        visit(page, f"{url}#/{fragment}")
        expect(page.locator("main")).to_contain_text("There is no such")


def test_odd_names_stay_text_and_can_be_followed(page, made, tmp_path):
    rename_oddly(path := shutil.copytree(made[0].path, tmp_path / "<img src=x>$title"))
    with Run(path).view() as viewer:
        for url in (viewer.url, Path(Run(path).report().path).as_uri()):
            for view in VIEWS[1:]:
                visit(page, url, view)
                after(page, page.locator(".list a", has_text=ODD_NAME).nth(1).click)
                expect(page.locator("h1")).to_contain_text(ODD_NAME)
            expect(page.locator(".brand span")).to_have_text(path.name)


def test_a_small_report_says_what_it_lacks(page, made, tmp_path):
    limit = (made[0].report(tmp_path / "whole.html").bytes - 30_000) / 1e6
    small = made[0].report(tmp_path / "small.html", limit)
    visit(page, Path(small.path).as_uri())
    expect(page.locator(".notice")).to_contain_text(f"{small.left_out['episodes']} of 72 episodes")
    visit(page, page.url + "#/episodes")
    expect(page.locator("aside")).to_contain_text("of these 24 fit in this report")


def test_the_viewer_follows_a_run_as_it_goes(page, tmp_path):
    run = open_run(tmp_path, **{"budget.requests": 20})
    with pytest.raises(Exception, match="budget"):
        run.collect()
    with run.view() as viewer:
        page.clock.install()
        visit(page, viewer.url, "Trees")
        expect(page.locator(".list")).to_contain_text("unfinished")
        visit(page, viewer.url + "#/overview")
        expect(page.locator("main")).to_contain_text("Not revised yet")
        open_run(tmp_path).collect()
        examples = open_run(tmp_path).revise().examples
        page.clock.run_for(6000)
        expect(page.locator(".stat b")).to_have_text(["8", str(examples)])


def collected(path):
    Run(path, {"tasks": "train:2"}, model=Scripted()).collect()


def evaluated(path):
    Run(path, {"eval.tasks": "test:2"}, model=Scripted()).evaluate()


def imported(path):
    source = Run(
        path.with_name("source"), {"tasks": "40", "revise.critic": "value"}, model=Scripted()
    )
    source.collect()
    source.revise()
    Run(path).import_reference(source.export(path.with_name("rows.jsonl"), "reference").path)


def as_published(path):
    settings = {"preset": "paper", "tasks": "40", "search.rollouts": 3, "search.depth": 8}
    run = Run(path, settings, model=Scripted())
    run.collect()
    run.revise()


def only_begun(path):
    collected(path)
    shutil.rmtree(path / "iterations")
    (path / "timings.json").unlink()


@pytest.mark.parametrize(
    ("make", "filled"),
    [
        (collected, {"Overview", "Trees"}),
        (evaluated, {"Overview", "Before and after"}),
        (imported, {"Overview", "Examples"}),
        (as_published, {"Overview", "Trees", "Examples"}),
        (only_begun, set()),
    ],
)
def test_every_kind_of_folder(make, filled, page, tmp_path):
    make(tmp_path / "run")
    url = Path(Run(tmp_path / "run").report().path).as_uri()
    for view in VIEWS:
        visit(page, url, view)
        assert page.locator(".empty").count() == (view not in filled), view
        assert not re.search(r"undefined|NaN|null|\[object", page.locator("main").inner_text())
