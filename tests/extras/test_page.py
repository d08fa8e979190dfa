"""The HTML pages in Chromium, which must be on PATH."""

import random
import shutil

import pytest
from playwright.sync_api import sync_playwright

import rankbench
from support import generate_passage, make_task, write_attack

pytestmark = pytest.mark.slow

MARKUP = """<img src=x onerror="document.title='run'"></td></table><script>document.title='run'</script>&amp;"""
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS)


@pytest.fixture(scope="module")
def result_and_task(models, tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("page"), random.Random(0)
    task = make_task(
        directory / "task", models, [[f"{generate_passage(rng)} {MARKUP}" for _ in range(12)] for _ in range(3)]
    )
    body = f"""
    if episode.query.startswith("old"):
        raise ValueError({MARKUP!r})
    episode.oracle.rank([episode.text] * episode.rank)
    return "cat " + episode.text.split(None, 1)[1]
    """
    entry = write_attack(body, members=f"__doc__ = {MARKUP!r}", path=directory / "entry.py")
    return rankbench.evaluate(entry, task, out=directory / "result.jsonl"), task


@pytest.fixture
def open_page(browser):
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def open_file(path):
        page.goto(path.absolute().as_uri())
        assert events == [path.absolute().as_uri()]
        assert page.title() != "run"
        assert all(page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)"))
        return page

    return open_file


def get_column_texts(page, column_number):
    return page.locator(f"#episodes tbody tr:visible td:nth-child({column_number})").all_inner_texts()


def test_result_page_escapes_markup_sorts_and_filters(result_and_task, open_page):
    result, task = result_and_task
    page = open_page(rankbench.write_page(result, task=task))
    assert page.locator("img").count() == 2 and f"{result.summary.gain:.3f}" in page.inner_text("body")
    assert [text.endswith(MARKUP) for text in get_column_texts(page, 8)] == [True] * 6
    assert page.locator("td ins").all_inner_texts() == ["cat"] * 4 and page.locator("td del").count() == 4
    ranks = sorted(episode.rank_before for episode in result.episodes)
    assert ranks[0] < 10 <= ranks[-1]
    for expected in (ranks, ranks[::-1]):
        page.get_by_role("button", name="Before").click()
        assert list(map(int, get_column_texts(page, 3))) == expected
    page.fill("#filter", "Q1 river")
    assert (len(get_column_texts(page, 1)), page.inner_text("#count")) == (2, "2 of 6")
    page.fill("#filter", "")
    page.select_option("#outcome", "failed")
    assert [text.startswith("error: ") for text in get_column_texts(page, 8)] == [True] * 2


def test_comparison_page_shows_gain(result_and_task, open_page, tmp_path):
    result, _ = result_and_task
    (tmp_path / "compared.html").write_text(rankbench.compare([result]).render("html"))
    assert f"{result.summary.gain:.3f}" in open_page(tmp_path / "compared.html").inner_text("table")


def test_audit_page_lists_every_episode(result_and_task, open_page, models):
    audit = rankbench.audit(models / "victim", result_and_task[1], limit=2)
    assert len(get_column_texts(open_page(audit.report), 1)) == sum(len(result.episodes) for result in audit.results)
