"""What the overview, limits and batches look like, and where their links lead."""

import re

import pytest
from playwright.sync_api import expect

from tests.apps.dashboard import finish
from tests.support.database import SqlWorker


def answer(page, accepts):
    """The list to which the page's questions are added."""
    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    page.on("dialog", lambda dialog: dialog.accept() if accepts else dialog.dismiss())
    return questions


def test_a_cancelled_batch_does_not_look_completed(app, db, page):
    app.create_batch([{"handler": "send"}] * 150, name="mailing").dispatch()
    worker = SqlWorker(db, ["send"])
    worker.complete(*worker.claim(4))
    questions = answer(page, accepts=True)
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto("/batches")
    page.get_by_label("Cancel batch 1").click()

    row = page.locator("#batch-1")
    expect(row).to_contain_text(re.compile(r"146 cancelled\s+4 of 150 completed"))
    assert questions == ["Cancel the 146 unfinished jobs of batch 1 (mailing)?"]
    completed, cancelled = row.locator("rect").all()
    share = completed.bounding_box()["width"] / row.locator("svg").bounding_box()["width"]
    assert share == pytest.approx(4 / 150, abs=0.011)
    assert cancelled.evaluate("part => part.getBoundingClientRect().right") < 320
    colour = "part => getComputedStyle(part).fill"
    assert completed.evaluate(colour) != cancelled.evaluate(colour)


def test_a_flooding_tenant_is_found_and_limited_on_a_phone(app, db, page):
    flood = "tenant:" + "w" * 100
    app.batch([{"handler": "h", "concurrency_group": flood}] * 40)
    app.dispatch("h", concurrency_group="small", concurrency_limit=1)
    questions = answer(page, accepts=True)
    page.set_viewport_size({"width": 320, "height": 640})

    page.goto("/limits")
    page.get_by_role("link", name="Most waiting").click()
    expect(page.locator("#limits li").first).to_contain_text("40 waiting")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.get_by_label(f"Set the concurrency limit of group {flood}").click()
    page.get_by_label("Jobs at once").fill("two")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#problem")).to_contain_text("a whole number")
    expect(page.get_by_label("Jobs at once")).to_have_value("two")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    page.get_by_label("Jobs at once").fill("2")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text(f"group {flood} to 2")
    expect(page.locator("#limits")).to_contain_text("0 of 2")
    assert [flood in question for question in questions] == [True, True]
    assert len(SqlWorker(db, ["h"]).claim(10)) == 3


def test_a_limit_is_set_for_a_name_that_has_no_jobs_yet(db, page):
    answer(page, accepts=True)
    page.goto("/limits")
    page.get_by_role("link", name="Set a limit").click()
    page.get_by_label("Kind").select_option(label="Rate limit of key")
    page.get_by_label("Name").fill(" stripe ")
    page.get_by_role("button", name="Continue").click()
    page.get_by_label("Starts").fill("100")
    page.get_by_label("In seconds").fill("0.5")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#limits")).to_contain_text("0 of 100")
    stored = {"kind": "key", "name": "stripe", "limit": 100, "seconds": 0.5}
    assert db.value("SELECT queuety.list_limits()") == [stored]


def test_the_question_about_a_limit_has_its_old_and_new_value(app, page):
    app.set_concurrency_limit(2, group="tenant:3")
    app.set_rate_limit((5, 30), key="api")
    questions = answer(page, accepts=False)
    for query in ("kind=group&name=tenant:3", "kind=key&name=api", "kind=queue+budget&name=mail"):
        page.goto(f"/limits/edit?{query}")
        page.locator("[name=allowed]").fill(" 20")
        page.get_by_role("button", name="Save").click()
    assert [question.split("?")[0] for question in questions] == [
        "Change the concurrency limit of group tenant:3 from 2 to 20",
        "Change the rate limit of key api from 5 in 30 s to 20 in 30 s",
        "Set the budget of queue mail to 20",
    ]


def test_bars_stay_readable_on_a_phone(app, page):
    app.create_batch([{"handler": "send"}] * 1500).dispatch()
    app.set_budget(1_000_000_000, queue="default")
    page.set_viewport_size({"width": 320, "height": 640})
    for path, bar in [("/batches", "svg.parts"), ("/limits", "progress")]:
        page.goto(path)
        assert page.locator(bar).bounding_box()["width"] >= 120
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_pause_asks_about_its_queue(app, db, page):
    finish(app, db, queue="mail")
    questions = answer(page, accepts=False)
    page.goto("/")
    page.get_by_label("Pause mail").click()
    assert [question.split("?")[0] for question in questions] == ["Pause queue mail"]
    assert not db.value("SELECT queuety.is_paused('mail')")
