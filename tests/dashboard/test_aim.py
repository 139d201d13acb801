"""A press hits what the reader aimed at, however the page changes."""

import pytest
from playwright.sync_api import expect

from tests.apps.dashboard import finish
from tests.support.browser import accept_questions, middle_of, refresh, scroll_to_middle

ERROR = ("CardError", "declined")


def paused(db):
    return [row.queue for row in db.rows("SELECT queue FROM queuety.paused_queue")]


@pytest.mark.parametrize("kind", ["job", "batch"])
def test_a_refresh_waits_and_says_so_while_it_would_move_what_is_pointed_at(app, db, page, kind):
    def add():
        if kind == "job":
            return f"Retry job {finish(app, db, error=ERROR)[0]}"
        app.create_batch([{"handler": "send"}]).dispatch()
        return f"Cancel batch {db.value('SELECT max(id) FROM queuety.batch')}"

    first = page.get_by_label(add())
    page.goto("/jobs" if kind == "job" else "/batches")
    place = middle_of(first)
    page.mouse.move(*place)
    refresh(page)
    expect(page.get_by_text("Not updated since")).to_be_hidden()

    second = page.get_by_label(add())
    refresh(page)
    assert (middle_of(first), second.count()) == (place, 0)
    expect(page.get_by_text("would move what you are pointing at")).to_be_in_viewport()

    page.mouse.move(0, 0)
    refresh(page)
    expect(second).to_be_visible()
    expect(page.get_by_text("Not updated since")).to_be_hidden()


def test_a_scrolled_page_refreshes_around_the_pointer_and_the_focus(app, db, page):
    ids = finish(app, db, 30, error=ERROR)
    page.goto("/jobs")
    # Between the top of the window and the button, where the browser would not make up for it.
    button = page.get_by_label(f"Retry job {ids[15]}")
    scroll_to_middle(button)
    place = middle_of(button)
    page.mouse.move(*place)
    db.execute("DELETE FROM queuety.history WHERE id = %s", ids[16])
    refresh(page)
    expect(page.get_by_label(f"Retry job {ids[16]}")).to_be_hidden()
    assert middle_of(button) == pytest.approx(place, abs=1)

    page.mouse.move(0, 0)
    button.focus()
    db.execute("DELETE FROM queuety.history WHERE id = %s", ids[17])
    refresh(page)
    expect(button).to_be_focused()
    assert middle_of(button) == pytest.approx(place, abs=1)

    # Its place is taken by Cancel, which must not inherit the focus.
    app.retry(ids[15])
    refresh(page)
    expect(page.locator(f"#job-{ids[15]}")).to_be_focused()


def test_a_finger_cannot_hit_a_button_that_has_only_just_arrived(app, db, page):
    app.dispatch("send", queue="b")
    accept_questions(page)
    page.goto("/")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))
    scroll_to_middle(page.get_by_label("Pause b"))
    app.dispatch("send", queue="a")
    refresh(page)
    place = middle_of(page.get_by_label("Pause a"))
    page.touchscreen.tap(*place)
    page.clock.fast_forward(1000)
    page.get_by_label("Pause b").tap()
    expect(page.get_by_role("status")).to_contain_text("Paused b")
    assert paused(db) == ["b"]


def test_a_second_press_does_nothing_and_the_page_stays_where_it_was(app, db, page):
    for queue in "bcdefghijklmnopqrstu":
        app.dispatch("send", queue=queue)
    questions = accept_questions(page)
    page.goto("/")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))
    scroll_to_middle(page.get_by_label("Pause h"))
    place = middle_of(page.get_by_label("Pause h"))
    app.dispatch("send", queue="ga")  # The page comes back with this one where h was.
    page.mouse.dblclick(*place)
    expect(page.get_by_role("status")).to_be_in_viewport()
    assert middle_of(page.get_by_label("Pause ga")) == pytest.approx(place, abs=2)
    page.mouse.click(*place)
    page.clock.fast_forward(1000)
    page.mouse.down(click_count=2)  # A slow double click.
    page.mouse.up(click_count=2)
    assert [question.partition("?")[0] for question in questions] == ["Pause queue h"]

    page.get_by_label("Pause c").focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Resume c")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Resume c")).to_be_focused()
    assert (len(questions), sorted(paused(db))) == (2, ["c", "h"])


def test_after_an_action_the_focus_stays_near_and_on_nothing_that_acts(app, db, page):
    first, second, third = finish(app, db, 3, error=ERROR)
    accept_questions(page)

    def retry(job_id):
        page.get_by_label(f"Retry job {job_id}").press("Enter")
        expect(page.get_by_role("status")).to_contain_text(f"Job {job_id} will run again")

    page.goto("/jobs")
    retry(third)
    expect(page.locator(f"#job-{third}")).to_be_focused()

    page.goto("/jobs?status=buried")
    retry(second)
    refresh(page)
    expect(page.locator(f"#job-{first}")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name=f"#{first}")).to_be_focused()
    retry(first)
    expect(page.locator("#matches")).to_be_focused()
