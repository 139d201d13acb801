"""The Jobs page: its filters, and searches that take more than one request."""

import html
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.apps.dashboard import Visitor, finish
from tests.support.browser import let_time_pass_until
from tests.support.waiting import until

HAY = 50_000  # Twice this is more than one call searches, however quick the machine is.


@pytest.fixture
def visitor(app):
    return Visitor(app)


def jobs(**query):
    return "/jobs?" + urlencode(query)


@pytest.fixture
def needles(app, db):
    """Three jobs, with much else between them."""
    ids = []
    for _ in range(3):
        ids.append(app.dispatch("send", {"needle": True}))
        db.execute(
            """INSERT INTO queuety.history (id, available_at, created_at, finished_at,
                priority, attempts, max_attempts, status, queue, handler, payload)
            SELECT nextval('queuety.job_id'), now(), now(), now(), 0, 1, 1, 'completed',
                'q', 'h', '1'
            FROM generate_series(1, %s)""",
            HAY if len(ids) < 3 else 0,
        )
    return ids[::-1]


def test_every_filter_finds_its_jobs_and_ignores_stray_spaces(app, db, visitor):
    [buried] = finish(app, db, error=("CardError", "was Declined today"))
    paid = app.dispatch("pay", {"order": 4321, "note": "Rush"}, queue="eu", delay=600)
    grouped = app.dispatch("load", concurrency_group="imports", concurrency_limit=1)
    rated = app.dispatch("call", rate_limit=(5, 60), rate_key="api")
    first, behind = (app.dispatch("post", order_key="ada") for _ in range(2))
    batch = app.create_batch([{"handler": "send"}]).dispatch()
    [member] = visitor.job_ids(jobs(handler="send"))
    db.execute("""SELECT queuety_add_schedule('tidy', '{"handler": "sweep"}', every => '1 h')""")
    ticked = db.value("SELECT queuety_run_schedule('tidy')")

    for key, text, found in [
        ("queue", "eu", [paid]),
        ("handler", "pay", [paid]),
        ("search", "rush", [paid]),
        ("search", "declined", [buried]),
        ("error", "declined to", [buried]),
        ("payload", '{"order": 4321}', [paid]),
        ("batch_id", f"#{batch}", [member]),
        ("group", "imports", [grouped]),
        ("rate_key", "api", [rated]),
        ("order_key", "ada", [behind, first]),
        ("schedule", "tidy", [ticked]),
        ("state", "delayed", [paid]),
        ("failed", "true", [buried]),
    ]:
        assert visitor.job_ids(jobs(**{key: f" {text}\t"})) == found, key


def test_rows_show_the_payloads_start_and_mark_blocked_jobs(app, db, visitor):
    parent = app.dispatch("load", {"rows": "x" * 100_000})
    child = app.dispatch("ship", after=[parent])

    page = visitor.read("/jobs")
    assert f"#{child} ship default pending blocked 0 / 3" in page
    assert re.search(rf'#{parent} load {{"rows": "x{{50,200}}\W* default pending 0 / 3', page)


def test_a_link_means_the_name_with_its_spaces(app, db, visitor):
    spaced = app.dispatch("send", queue="eu ")
    app.dispatch("send", queue="eu")
    listed = visitor.follow(f"/jobs/{spaced}", "eu ")
    assert visitor.job_ids(listed) == [spaced]
    assert "Cancelled 1 job." in visitor.press(listed, "Cancel all that match")
    assert db.job(spaced).status == "cancelled"


def test_without_a_script_a_link_searches_on_and_keeps_what_was_found(visitor, needles):
    page, percents = visitor.html(jobs(search="needle")), []
    while link := re.search(r'href="([^"]*)">Search on<', page):
        percents.append(int(re.search(r"Searched (\d+)% of the jobs", page)[1]))
        page = visitor.http.get(html.unescape(link[1])).text
    assert percents and percents == sorted(set(percents))
    assert re.findall(r'id="job-(\d+)"', page) == [str(id) for id in needles]
    assert "Searched back to the oldest job" in page


def test_a_search_goes_on_by_itself_says_when_it_cannot_and_is_not_repeated(page, needles):
    page.route("**/jobs?*below=*", lambda route: route.abort())
    page.goto(jobs(search="needle"))
    expect(page.get_by_role("alert")).to_contain_text("The search has stopped")
    expect(page.get_by_role("link", name="Search on")).to_be_visible()

    page.unroute_all()
    page.reload()
    expect(page.get_by_text("Searched back to the oldest job")).to_be_visible()
    expect(page.locator("tbody td:first-child")).to_have_text([f"#{id}" for id in needles])

    page.evaluate("""() => {
        const [fetch, fetched] = [window.fetch, (window.fetched = [])];
        window.fetch = (...request) => fetched.push(request[0]) && fetch(...request);
    }""")
    page.clock.run_for(30_000)
    assert page.evaluate("window.fetched") == []

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label(f"Cancel job {needles[-1]}", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text(f"Cancelled job {needles[-1]}")
    expect(page.locator("tbody td:first-child")).to_have_text([f"#{id}" for id in needles])

    page.get_by_label("Skip all that match").click()  # by way of the page that says it is counting
    expect(page.get_by_role("heading", level=1)).to_have_text("Skip 2 jobs?")
    expect(page.get_by_role("button", name="Skip 2 jobs")).to_be_in_viewport(ratio=1)
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")


def test_the_form_keeps_a_refused_payload_and_the_conditions_that_it_cannot_show(app, db, page):
    error = ("CardError", "two\nlines")
    [wanted] = finish(app, db, error=error, payload={"order": 1})
    finish(app, db, error=("CardError", "other"), payload={"order": 1})
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto("/buried")
    page.get_by_role("link", name="CardError: two lines").click()

    page.get_by_text("More filters").click()
    payload = page.get_by_label("Payload includes")
    payload.fill("{order:\t1}")
    payload.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("the payload filter must be JSON")
    expect(payload).to_have_value("{order:\t1}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    payload.fill('{"order": 1}')
    payload.press("Enter")
    expect(page.locator("tbody td:first-child")).to_have_text([f"#{wanted}"])
    [later] = finish(app, db, error=error, payload={"order": 1})
    let_time_pass_until(page, page.locator(f"#job-{later}"))

    page.get_by_label("Remove this condition: CardError").click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_a_long_search_that_finds_nothing_disables_its_actions_in_place(page, needles):
    page.route("**/jobs?*below=*", lambda route: route.abort())
    page.goto(jobs(search="absent"))
    discard = page.get_by_label("Discard all that match")
    expect(discard).to_be_enabled()
    place = discard.bounding_box()
    page.unroute_all()
    page.reload()
    expect(discard).to_be_disabled()
    assert discard.bounding_box() == place


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("status=pending&state=due", "status is pending and due"),
        ("state=due", "status is pending and due"),
        ("failed=false", "has no error"),
    ],
)
def test_a_condition_is_said_once_and_in_words(visitor, query, words):
    assert f"Filter {words} \N{MULTIPLICATION SIGN} All that match" in visitor.read(
        f"/jobs?{query}"
    )


def test_an_expired_job_is_found_and_marked(app, db, visitor):
    app.dispatch("send")
    job_id = app.dispatch("send", expires_in=0.001)
    until(lambda: visitor.job_ids(jobs(state="expired")) == [job_id])
    for path in ("/jobs", f"/jobs/{job_id}"):
        assert "pending expired" in visitor.read(path)
    assert "Run now" not in visitor.read(jobs(state="expired"))
