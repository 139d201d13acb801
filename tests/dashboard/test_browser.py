"""The real command, in headless Chromium."""

import re

from playwright.sync_api import expect

from tests.apps.dashboard import finish
from tests.apps.staged import StagedJob
from tests.support.browser import accept_questions, let_time_pass_until

MARKUP = "<img src=x onerror=alert(1)>\"'</pre><script>alert(2)</script>{{7*7}}"


def tab_to(page, control):
    for _ in range(60):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {control}")


def test_it_refreshes_without_disturbing_the_reader_and_says_when_it_cannot(app, page, server):
    first = app.dispatch("send")
    page.goto("/jobs")
    page.get_by_label("Handler", exact=True).fill("half typ")
    cancel_first = page.get_by_label(f"Cancel job {first}")
    cancel_first.focus()

    second = app.dispatch("send")
    let_time_pass_until(page, page.get_by_label(f"Cancel job {second}"))
    expect(cancel_first).to_be_focused()
    expect(page.get_by_label("Handler", exact=True)).to_have_value("half typ")

    server.kill()
    let_time_pass_until(page, page.get_by_text("Not updated since"))
    expect(cancel_first).to_be_visible()


def test_the_keyboard_is_enough_to_retry_and_a_retry_of_many_asks_first(app, db, page):
    finish(app, db, 2, error=("CardError", "declined"))
    page.goto("/")
    tab_to(page, page.get_by_role("link", name="2 jobs buried"))
    page.keyboard.press("Enter")
    page.wait_for_url("**/buried")
    tab_to(page, page.get_by_label("Retry charge jobs with CardError"))
    page.keyboard.press("Enter")
    page.wait_for_url("**/matching/retry?*")
    assert db.count("pending") == 0

    tab_to(page, page.get_by_role("button", name="Retry 2 jobs"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Retried 2 jobs.")
    assert db.count("pending") == 2


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    page.goto("/")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    assert not is_dark()


def test_users_text_stays_text_and_fits_a_phone(app, db, page, server):
    name = MARKUP + "\x1b[2J\u202e" + "w" * 150
    [job_id] = finish(app, db, handler=name, queue=name, error=(name, name), payload={name: name})
    member = {"handler": name, "queue": name, "concurrency_group": name, "concurrency_limit": 1}
    app.create_batch([member], name=name).dispatch()
    schedule = (
        "SELECT queuety_add_schedule(%s, jsonb_build_object('handler', %s::text), every => '1 h')"
    )
    db.execute(schedule, name, name)

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ["/jobs", f"/jobs/{job_id}", "/buried", "/limits", "/schedules", "/batches", "/"]:
        assert "default-src 'none'" in page.goto(path).headers["content-security-policy"]
        assert MARKUP + r"\x1b[2J\u202e" in page.locator("main").inner_text(), path
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    accept_questions(page)
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("status")).to_contain_text(f"Paused {MARKUP}")
    assert db.value("SELECT queuety.is_paused(%s)", name)
    assert r"\x1b[2J" in server.log
    assert "\x1b" not in server.log


def test_a_signal_is_typed_through_refreshes_corrected_and_sent_on_a_phone(app, db, page):
    name = MARKUP + "\n&=" + "w" * 100
    job = StagedJob(app, db)
    job.step(name, {name: name})
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"/jobs/{job.id}")

    job.receive("answer", name)
    job.suspend("answer")
    value = page.get_by_label("Send the signal")
    let_time_pass_until(page, value)
    value.fill('{"by": Ada')
    # For a while the job runs, and so awaits nothing.
    db.execute("SELECT queuety.wake_jobs(ARRAY[%s::bigint], now())", job.id)
    job.resume()
    job.step("remind")
    let_time_pass_until(page, page.locator("#steps").get_by_text("remind"))
    expect(value).to_have_value('{"by": Ada')
    expect(value).to_be_focused()
    job.suspend("answer")

    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_contain_text("the value must be JSON")
    expect(value).to_have_value('{"by": Ada')
    assert MARKUP in page.locator("#steps .name").first.inner_text()
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    value.fill('{"by": "Ada"}')
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_contain_text(f"Sent the signal {MARKUP}")
    assert db.rows("SELECT name, value FROM queuety.signal") == [(name, {"by": "Ada"})]
