"""Deadlines from Python, on real workers."""

from datetime import UTC, datetime

import pytest

from queuety_pg import InvalidInput, Job

FUTURE = datetime(2100, 1, 1, tzinfo=UTC)


def test_a_worker_with_no_free_slot_expires_jobs_of_any_queue(app, db, journal, start_worker):
    running = app.dispatch("gated", expires_in=600)
    start_worker("basic", "--concurrency", 1, QUEUETY_STALE_TIMEOUT=4, QUEUETY_POLL_INTERVAL=60)
    db.wait_for(running, "processing")
    waiting = [
        app.prepare("echo").on_queue(queue).expires_at(FUTURE).expires_in(600).dispatch()
        for queue in ("default", "unserved")
    ]
    db.pass_time(600)
    for job in waiting:
        assert "expired" in db.wait_for(job, "cancelled").last_error
    journal.open_gate("main")
    db.wait_for(running)


def test_flush_ends_the_expired_jobs_and_waits_for_no_deadline(app, db, flush):
    app.batch([{"handler": "noop", "expires_in": 60}] * 3500)
    db.pass_time(60)
    delayed = app.dispatch("noop", delay=3600, expires_in=60)
    live = app.dispatch("noop", expires_at=FUTURE)
    flush("basic")
    assert db.count("cancelled") == 3500
    assert (db.job(delayed).status, db.job(live).status) == ("pending", "completed")


def test_only_a_class_keyword_is_a_setting(app, db):
    class Perishable(Job, expires_in=60):
        def handle(self): ...

    class Token(Job):
        expires_in = 60

        def handle(self): ...

    app.dispatch(Perishable())
    app.dispatch(Token())
    query = "SELECT options ->> 'expires_at' IS NOT NULL FROM queuety.job ORDER BY id"
    assert db.rows(query) == [(True,), (False,)]


def test_what_python_refuses(app):
    with pytest.raises(InvalidInput, match="not both"):
        app.dispatch("noop", expires_in=1, expires_at=FUTURE)
    with pytest.raises(InvalidInput, match="expires_at must be a datetime with a time zone"):
        app.prepare("noop").expires_at(datetime(2100, 1, 1))
    with pytest.raises(InvalidInput, match="expires_at is not a setting"):
        app.handler("noop", expires_at=FUTURE)(print)
    with pytest.raises(InvalidInput, match="cannot have an expires_at"):
        app.schedule("s", app.prepare("noop").expires_at(FUTURE), every=60)
