"""The page of schedules."""

import re

import pytest
from playwright.sync_api import expect

from tests.apps.dashboard import Visitor
from tests.sql.test_schedule_controls import add_many, move_back, tick
from tests.support.database import SqlWorker

NAME = "<b>nightly</b> & 100% " + "x" * 150


@pytest.fixture
def visitor(app):
    return Visitor(app)


def test_the_next_tick_is_shown_in_the_schedules_own_zone(app, db, visitor):
    app.add_schedule("s", "h", cron="0 7 * * *", timezone="Europe/Berlin")
    db.execute("UPDATE queuety.schedule SET next_at = '2100-07-01 05:00Z'")
    for path in ("/", "/schedules"):
        assert "Thu 2100-07-01 07:00 CEST" in visitor.read(path)
    db.execute("UPDATE queuety.schedule SET next_at = now() + '47 h 10 min', timezone = 'Mars'")
    assert re.search(r" UTC in (1 d 23 h|47 h)", visitor.read("/schedules"))


def test_a_schedule_that_skips_fails_or_has_no_worker_says_so(app, db, visitor):
    app.add_schedule("s", {"handler": "h", "max_attempts": 1}, every=3600, overlap="skip")
    move_back(db, "2 hours")
    text = visitor.read("/schedules")
    assert "It is overdue" in text and "No live worker runs h on default" in text

    worker = SqlWorker(db, ["h"])
    buried = tick(db)
    assert "No schedule has a problem" in visitor.read("/schedules?show=problems")
    worker.fail(*worker.claim())
    waiting = tick(db)
    tick(db)
    skipping = f"It has skipped a tick, because job {waiting} has not finished"
    for path in ("/", "/schedules", "/schedules?show=problems"):
        assert visitor.follow(path, skipping) == f"/jobs/{waiting}"
        assert f"Job {buried} is buried: ValueError: boom" in visitor.read(path)
    assert re.search(rf"#{waiting} pending .* #{buried} buried ", visitor.read("/schedules"))


def test_a_schedule_leads_to_its_jobs_and_back(app, db, visitor):
    app.add_schedule("a & b", "h", every=3600)
    job_id = tick(db)
    app.dispatch("h")
    assert visitor.job_ids(visitor.follow("/schedules", "its jobs")) == [job_id]
    assert visitor.follow(f"/jobs/{job_id}", "its ticks") == "/schedules?search=a+%26+b"


def test_schedules_are_searched_and_paged(app, db, visitor):
    def names(path):
        return re.findall(r'class="name"[^>]*>(.*?)<', visitor.html(path))

    add_many(db, 60)
    app.add_schedule("tidy", "sweep_up", every=60)
    app.add_schedule("zzz", "s", every=60)
    db.execute("UPDATE queuety.schedule SET name = 's0' WHERE name = 'zzz'")
    db.execute("UPDATE queuety.schedule SET name = 'a' || name WHERE name LIKE 's000%'")
    db.execute("SELECT queuety_pause_schedule('tidy')")

    assert names("/schedules?search=+SWEEP+") == names("/schedules?show=paused") == ["tidy"]
    assert "No schedule matches" in visitor.read("/schedules?search=%25")
    first = names("/schedules?search=s0")
    rest = names(visitor.follow("/schedules?search=s0", "Next"))
    assert first + rest == ["s0", *(f"as{number:05}" for number in range(1, 61))] and rest
    for query in ("search=%00", "show=all", "after=%00"):
        assert visitor.get(f"/schedules?{query}").status_code == 400


def test_read_only_mode_has_no_buttons_and_refuses_them(app, db, visitor):
    app.add_schedule("s", "h", every=3600)
    url, fields = visitor.form("/schedules", "Pause")
    reader = Visitor(app, read_only=True)
    reader.http.cookies = visitor.http.cookies
    assert 'method="post"' not in reader.html("/schedules")
    for verb in ("run", "pause", "resume"):
        assert reader.http.post(url.replace("pause", verb), data=fields).status_code == 403
    assert (app.schedules()[0].is_paused, db.count("pending")) == (False, 0)


def test_a_schedule_is_paused_run_and_resumed_in_a_browser(app, db, page):
    def press(label):
        page.get_by_role("button", name=f"{label} schedule {NAME}").click()

    def answer(dialog):
        questions.append(dialog.message)
        dialog.accept() if questions[1:] else dialog.dismiss()

    questions = []
    page.on("dialog", answer)
    app.add_schedule("other", "h", every=3600)
    app.add_schedule(NAME, "h", cron="0 7 * * *", overlap="skip")
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto("/schedules")
    page.get_by_label("Name or handler").fill(" NIGHTLY ")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".schedules li")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    notice = page.locator("#notice")
    press("Run now")  # and declines
    press("Pause")
    expect(notice).to_contain_text(f"Paused schedule {NAME}")
    expect(page.locator(".schedules li")).to_contain_text("paused")
    assert db.count("pending") == 0
    press("Run now")
    expect(notice).to_contain_text("has dispatched job 1")
    press("Run now")
    expect(page.get_by_role("alert").filter(has_text="job 1 has not finished")).to_be_visible()
    press("Resume")
    expect(notice).to_contain_text(f"Resumed schedule {NAME}")

    verbs = [question.partition(f" schedule {NAME}")[0] for question in questions]
    assert verbs == ["Run", "Pause", "Run", "Run", "Resume"]
    assert ([each.is_paused for each in app.schedules()], db.count("pending")) == ([False] * 2, 1)
