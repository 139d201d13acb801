"""Actions on all the jobs that match, their questions, and the groups of buried jobs."""

import logging
import re

import psycopg
import pytest
from playwright.sync_api import expect

from queuety_pg import DatabaseUnavailable
from queuety_pg.dashboard import outcomes
from queuety_pg.dashboard.pages import bulk
from queuety_pg.dispatching import selection
from tests.apps.dashboard import PREFIX, Visitor, finish, store_history, text_of
from tests.support.database import SqlWorker

DECLINED = ("CardError", "declined")


@pytest.fixture
def visitor(app):
    return Visitor(app)


def post(visitor, url, form):
    return text_of(visitor.http.post(url, data=form).text)


def bury_in_cancelled_batch(app, db):
    batch = app.create_batch([{"handler": "charge", "max_attempts": 1}] * 2).dispatch()
    worker = SqlWorker(db, ["charge"])
    [job_id] = worker.claim(1)
    worker.fail(job_id)
    app.cancel_batch(batch)
    return job_id


def test_an_action_applies_to_what_is_shown_whatever_the_form_holds(app, db, page):
    meant = finish(app, db, 9, queue="eu", error=DECLINED)
    finish(app, db, 19, queue="us", error=DECLINED)
    queue, retry_all = page.get_by_label("Queue"), page.get_by_label("Retry all that match")

    page.goto("/jobs?status=buried")
    queue.fill("eu")
    retry_all.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Retry 28 jobs?")
    expect(page.get_by_label("Conditions")).to_have_text("status is buried")

    page.get_by_role("link", name="Back").click()
    queue.fill("eu")
    queue.press("Enter")
    page.wait_for_url("**/jobs?*queue=eu*")
    page.go_back()
    expect(queue).to_have_value("")
    page.go_forward()
    queue.fill("us")
    retry_all.click()
    expect(page.get_by_label("Conditions")).to_have_text("status is buried queue is eu")

    finish(app, db, queue="eu", error=DECLINED)
    page.get_by_role("button", name="Retry 9 jobs").click()
    expect(page.get_by_role("status")).to_contain_text("Retried 9 jobs.")
    expect(queue).to_have_value("eu")
    assert db.rows("SELECT id FROM queuety.job ORDER BY id") == [(id,) for id in meant]


@pytest.mark.parametrize(
    ("query", "offered"),
    [
        ("", []),
        ("status=buried", ["Retry", "Skip", "Discard"]),
        ("status=pending", ["Run now", "Skip", "Discard", "Cancel"]),
        ("state=due", ["Skip", "Discard", "Cancel"]),
        ("status=completed", []),
        ("handler=charge", ["Retry", "Run now", "Skip", "Discard", "Cancel"]),
    ],
)
def test_the_actions_fit_the_filter(app, db, visitor, query, offered):
    finish(app, db)
    finish(app, db, error=DECLINED)
    app.dispatch("charge")
    assert re.findall(r'"([\w ]+) all that match"', visitor.html(f"/jobs?{query}")) == offered
    assert "/matching/" not in Visitor(app, read_only=True).html(f"/jobs?{query}")


def test_the_question_names_descendants_and_the_notice_what_was_refused(app, db, visitor):
    buried = finish(app, db, 4, error=DECLINED)
    app.dispatch("mail", after=[app.dispatch("ship", after=[buried[0]])])

    question = visitor.read(visitor.question("/jobs?handler=charge", "Discard all that match"))
    assert "Discard 4 jobs? handler is charge" in question
    assert "2 descendants will be cancelled too, which makes 6 jobs in all" in question

    url, form = visitor.form("/jobs?status=buried", "Discard all that match")
    app.retry(buried[2])
    app.retry(buried[3])
    notice = post(visitor, url, form)
    assert "Discarded 2 jobs, and cancelled 2 descendants." in notice
    assert re.search(r"Left 2 jobs, such as job \d+, each because it is pending", notice)
    assert (db.count("cancelled"), db.count("pending")) == (4, 2)


def test_delayed_jobs_are_run_now_and_others_are_left_out(app, db, visitor):
    app.batch([{"handler": "send", "delay": 600}] * 2)
    app.dispatch("send")
    question = visitor.question("/jobs?status=pending", "Run now all that match")
    assert "Left out because it is due already: 1 job" in visitor.read(question)
    assert "Made 2 jobs due." in visitor.press("/jobs?status=pending", "Run now all that match")
    assert len(visitor.job_ids("/jobs?state=due")) == 3
    assert "No job to run now" in visitor.read(question)
    assert "Skipped 3 jobs." in visitor.press("/jobs?status=pending", "Skip all that match")
    assert db.count("completed") == 3


def test_a_cancelled_batchs_jobs_are_left_out_or_asked_about(app, db, visitor):
    member = bury_in_cancelled_batch(app, db)
    finish(app, db, error=DECLINED)
    question = visitor.read(visitor.question("/buried", "Retry all"))
    assert "Retry 1 job?" in question
    assert "Left out because its batch was cancelled: 1 job" in question

    _, form = visitor.form("/buried", "Retry all")
    assert "Retried 1 job." in visitor.press("/buried", "Retry all")
    assert "Retried 0 jobs. Left 1 with" in post(visitor, f"{PREFIX}/buried/retry", form)
    assert db.job(member).status == "buried"

    for path in ("/jobs?status=buried", f"/jobs/{member}"):
        assert "was cancelled, and it would run all the same" in visitor.html(path)
    assert "was cancelled, and the new job would run all the same" in visitor.html(path)
    assert "will run again" in visitor.press(f"/jobs/{member}", "Retry")


def test_a_group_means_only_its_own_jobs(app, db, visitor):
    wanted = finish(app, db, 3, error=("Error", "declined"))
    for error in [("TimeoutError", "x"), ("ErrorLookalike", "x"), ("Other", "Error: x")]:
        finish(app, db, error=error)
    finish(app, db, handler="refund", error=("Error", "declined"))
    finish(app, db, queue="other", error=("Error", "declined"))

    assert visitor.job_ids(visitor.follow("/buried", "3 jobs")) == wanted[::-1]
    assert "Retried 3 jobs." in visitor.press("/buried", "Retry charge jobs with Error on default")
    assert visitor.job_ids("/jobs?status=pending") == wanted[::-1]
    page = visitor.press("/buried", "Discard refund jobs with Error on default")
    assert "Discarded 1 job." in page and db.count("buried") == 4


def test_the_released_address_retries_by_a_whole_type_or_message(app, db, visitor):
    for error in [("Error", "a"), ("TimeoutError", "a"), ("TimeoutError", "ab")]:
        finish(app, db, error=error)
    _, form = visitor.form("/buried", "Retry all")
    for error, retried in [("rror", 0), ("%20", 0), ("Error", 1), ("TimeoutError:%20a", 1)]:
        notice = post(visitor, f"{PREFIX}/buried/retry?error={error}", form)
        assert f"Retried {retried} job" in notice, error
    assert db.count("buried") == 1


def test_what_the_buried_page_leaves_out_is_counted_and_linked(db, visitor):
    store_history(db, 3, "buried", error="Old")
    store_history(db, 10_020, "buried", error="Flood")
    db.execute("UPDATE queuety.history SET last_error = 'Kind' || id WHERE id > 9920")
    db.execute("UPDATE queuety.history SET last_error = 'Flood: ' || id WHERE id % 1000 = 0")

    assert "8 more messages" in visitor.read("/buried")
    assert visitor.read(visitor.follow("/buried", "3 more groups")).count("the latest") == 3
    older = visitor.follow("/buried", "23 more jobs on default")
    assert "charge Old at least 3 jobs" in visitor.read(older)
    assert "Retried 3 jobs." in visitor.press(older, "Retry charge jobs with Old on default")


def test_a_long_count_shows_a_page_meanwhile_and_is_cut(app, db, visitor, monkeypatch):
    monkeypatch.setattr(bulk, "_QUICK_TO_COUNT", 2)
    monkeypatch.setattr(bulk, "_MOST_JOBS", 3)
    buried = finish(app, db, 5, error=DECLINED)

    waiting = visitor.get("/matching/retry?status=buried")
    assert "Counting the jobs" in waiting.text
    counted = visitor.read(waiting.headers["refresh"].removeprefix(f"0; url={PREFIX}"))
    assert "More jobs match. These are the newest 3" in counted
    visitor.press("/buried", "Retry all")
    assert visitor.job_ids("/jobs?status=buried") == [buried[1], buried[0]]


def test_an_action_that_fails_midway_says_how_far_it_got(app, db, visitor, monkeypatch):
    def apply(*arguments, whole=selection.apply):
        yield next(whole(*arguments))
        raise DatabaseUnavailable("the database went away")

    monkeypatch.setattr(selection, "_PIECE", 2)
    monkeypatch.setattr(selection, "apply", apply)
    finish(app, db, 5, error=DECLINED)
    page = visitor.press("/buried", "Retry all")
    assert "Retried 2 jobs. Then it failed, with 5 jobs to do in all: the database is una" in page


def test_actions_give_up_on_locked_jobs_and_say_so(app, db, dsn, visitor, monkeypatch):
    monkeypatch.setattr(outcomes, "SECONDS_FOR_LOCKS", 0.1)
    free, *locked = app.batch([{"handler": "send"}] * 3)
    with psycopg.connect(dsn) as user:
        user.execute("SELECT FROM queuety.job WHERE id <> %s FOR UPDATE", [free])
        many = visitor.press("/jobs?status=pending", "Discard all that match")
        one = visitor.press(f"/jobs/{locked[0]}", "Skip")
    why = "an open transaction has locked it; try again"
    assert f"Discarded 1 job. Left 2 jobs, such as job {locked[1]}, each because {why}" in many
    assert f"Nothing changed for job {locked[0]}: {why}" in one
    assert (db.count("cancelled"), db.count("pending")) == (1, 2)


@pytest.mark.parametrize(
    ("query", "fault"),
    [
        ("quue=emails", "the unknown parameter 'quue'"),
        ("queue=emails&queue=", "a repetition of the parameter 'queue'"),
    ],
)
def test_a_mistyped_filter_is_answered_but_never_acted_on(app, db, visitor, query, fault):
    [job_id] = finish(app, db, error=DECLINED)
    url, form = visitor.form("/jobs?status=buried", "Discard all that match")

    assert visitor.job_ids(f"/jobs?status=buried&{query}") == [job_id]
    for path in (f"/jobs?status=buried&{query}", f"/buried?{query}"):
        assert f"Part of the address was ignored It has {fault}." in visitor.read(path)
        assert "/matching/" not in visitor.html(path)
        assert "/matching/" in visitor.html(visitor.follow(path, "go on without that part"))

    question = visitor.get(f"/matching/discard?status=buried&{query}")
    assert question.status_code == 400 and fault in text_of(question.text)
    for address in (f"{url}&{query}", f"{PREFIX}/buried/retry?{query}"):
        assert f"That failed: the address has {fault}" in post(visitor, address, form)
    assert db.count("buried") == 1


def test_the_log_names_the_filter(app, db, visitor, caplog):
    finish(app, db, 2, queue="eu", error=DECLINED)
    with caplog.at_level(logging.INFO, "queuety_pg"):
        visitor.press("/jobs?status=buried&queue=eu", "Retry all that match")
    assert 'Retried 2 jobs. The filter was {"status":"buried","queue":"eu"}.' in caplog.text


def test_without_a_match_the_actions_are_disabled(visitor):
    page = visitor.html("/jobs?handler=absent")
    assert page.count('aria-disabled="true"') == 5 and "/matching/" not in page


def test_queues_with_few_buried_jobs_leave_their_share_to_the_others(db):
    for queue, count in [("flood", 9_000), ("some", 3_000), ("few", 20), ("one", 1)]:
        store_history(db, count, "buried", queue=queue, error="Boom")
    found = db.value("SELECT queuety.dashboard_buried(NULL, NULL, 0)")
    groups = {group["queue"]: (group["count"], group["is_partial"]) for group in found["groups"]}
    assert groups == {
        "flood": (6_979, True),
        "some": (3_000, False),
        "few": (20, False),
        "one": (1, False),
    }
    assert [(rest["queue"], rest["count"]) for rest in found["older"]] == [("flood", 2_021)]
