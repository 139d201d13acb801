"""What a refresh keeps, how notices come and go, and what a filter form shows."""

from urllib.parse import unquote

from playwright.sync_api import expect
from starlette.requests import Request

from queuety_pg.dashboard.mounting import PREFIX
from queuety_pg.dashboard.rendering import redirect_with_notice
from tests.apps.dashboard import finish
from tests.support.browser import accept_questions, refresh, scroll_to_middle
from tests.support.database import SqlWorker


def test_a_refresh_keeps_open_tracebacks_and_their_scroll_positions(app, db, page):
    job_id = app.dispatch("send", max_attempts=9)
    worker = SqlWorker(db, ["send"])

    def fail(message):
        db.make_due()
        worker.claim(1)
        error = {"type": "Boom", "message": message, "traceback": f"{message}\n" * 200}
        claim = worker.claims[job_id]
        worker.exchange(
            reports=[{"id": job_id, "claim": claim, "outcome": "failed", "error": error}]
        )
        return page.locator("details", has_text=f"Boom: {message}")

    first, second = fail("first"), fail("second")
    page.goto(f"/jobs/{job_id}")
    second.locator("summary").click()
    first.locator("summary").click()
    first.locator("pre").evaluate("box => { box.scrollTop = 300; box.scrollIntoView() }")
    page.mouse.move(0, 0)
    place = first.bounding_box()

    third = fail("third")
    refresh(page)
    expect(third).to_be_attached()
    expect(first.locator("pre")).to_be_visible()
    expect(second.locator("pre")).to_be_hidden()
    assert first.locator("pre").evaluate("box => box.scrollTop") == 300
    assert abs(first.bounding_box()["y"] - place["y"]) < 1


def test_live_stays_off_on_other_pages_and_the_page_says_how_old_it_is(app, page):
    live = page.get_by_role("button", name="Live")
    page.goto("/")
    live.click()
    page.goto("/jobs")
    page.reload()
    expect(live).to_have_attribute("aria-pressed", "false")
    app.dispatch("send")
    refresh(page)
    expect(page.get_by_text("Live is off")).to_be_in_viewport()
    expect(page.get_by_role("link", name="send")).to_be_hidden()
    live.click()
    expect(page.get_by_role("link", name="send")).to_be_visible()


def test_notices_differ_by_outcome_expire_and_never_contradict_the_page(app, db, page):
    def colour_of(role):
        return page.get_by_role(role).evaluate(
            "p => getComputedStyle(p.parentNode).backgroundColor"
        )

    job_id = app.dispatch("send")
    app.pause("default")
    accept_questions(page)
    page.goto("/")
    page.get_by_label("Resume default").click()
    expect(page.get_by_role("status")).to_contain_text("Resumed default")
    success = colour_of("status")
    app.pause("default")
    page.mouse.move(0, 0)
    refresh(page)
    expect(page.get_by_text("default is paused")).to_be_visible()
    assert page.get_by_role("status").count() == 0

    page.get_by_label("Resume default").click()
    expect(page.get_by_role("status")).to_be_visible()
    page.goto("/jobs")
    page.go_back()
    assert page.get_by_role("status").count() == 0

    page.goto("/jobs")
    page.get_by_role("button", name="Live").click()
    app.cancel(job_id)
    page.get_by_label(f"Cancel job {job_id}").click()
    expect(page.get_by_role("alert")).to_contain_text(str(job_id))
    assert colour_of("alert") != success
    page.clock.fast_forward(30_000)
    assert page.get_by_role("alert").count() == 0


def test_another_tabs_refresh_leaves_a_notice_for_the_tab_that_acted(app, page):
    app.dispatch("send")
    page.goto("/jobs")
    [token] = [cookie["value"] for cookie in page.context.cookies()]
    page.request.post("/queues/pause?queue=default", form={"token": token}, max_redirects=0)
    refresh(page)
    page.goto("/")
    expect(page.get_by_role("status")).to_contain_text("Paused default")


def test_a_notice_fits_in_its_cookie_whatever_its_characters():
    request = Request({"type": "http", "scheme": "http", PREFIX: ""})
    cookie = redirect_with_notice(request, "/", "🐘" * 400, False).headers["set-cookie"]
    assert len(cookie) < 4096
    assert "🐘…;" in unquote(cookie)


def test_a_filter_form_shows_the_filter_of_the_results_or_says_that_it_does_not(app, db, page):
    finish(app, db, queue="mail")
    page.goto("/jobs?queue=mail")
    queue, warning = page.get_by_label("Queue", exact=True), page.get_by_text("Not applied yet")
    queue.fill("billing")
    refresh(page)
    expect(warning).to_be_visible()
    page.get_by_role("button", name="Undo").click()
    expect(queue).to_have_value("mail")
    expect(warning).to_be_hidden()

    queue.fill("billing")
    queue.press("Enter")
    page.wait_for_url("**queue=billing*")
    page.go_back()
    expect(page.get_by_role("link", name="charge")).to_be_visible()
    expect(queue).to_have_value("mail")
    expect(warning).to_be_hidden()


def test_a_question_leads_back_to_the_same_place(app, db, page):
    for number in range(15):
        finish(app, db, error=(f"Error{number:02}", "declined"))
    page.goto("/buried")
    retry = page.get_by_label("Retry charge jobs with Error07")
    scroll_to_middle(retry)
    scrolled = page.evaluate("scrollY")
    retry.click()
    page.get_by_role("button", name="Retry 1 job").click()
    expect(page.get_by_role("status")).to_contain_text("Retried 1 job")
    assert page.evaluate("scrollY") == scrolled > 0
    page.reload()
    assert page.get_by_role("status").count() == 0


def test_a_refused_form_keeps_what_was_typed_and_its_address(app, page):
    accept_questions(page)
    page.goto("/limits/edit?kind=key&name=stripe")
    page.locator("[name=allowed]").fill("many")
    page.locator("[name=seconds]").fill("60")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator("[name=allowed]")).to_have_value("many")
    assert page.url.endswith("/limits/edit?kind=key&name=stripe")
