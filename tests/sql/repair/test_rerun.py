"""Dispatching a finished job anew."""

import psycopg
import pytest

from tests.support.runs import Family, items

KEPT = {"timeout": 9, "concurrency_group": "g", "order_key": "k", "expires_in": 600}


def options_of(db, job_id):
    return db.value("SELECT options FROM queuety.job WHERE id = %s", job_id)


def test_the_new_job_has_the_options_and_nothing_else(app, db, worker, do):
    parent = app.dispatch("other", queue="mail")
    old = app.dispatch("h", {"n": 1}, after=parent, priority=2, delay=3600, **KEPT)
    do("cancel", old)
    before = db.job(old)
    new = do("rerun", old)
    job, options = db.job(new), options_of(db, new)
    assert (job.payload, job.priority, job.attempts) == ({"n": 1}, 2, 0)
    assert options.pop("expires_at") and options == KEPT
    assert db.value("SELECT due_at < now() + '601 s' FROM queuety.expiry")
    assert (worker.claim(), db.job(old)) == ([new], before)


def test_it_has_no_deadline_that_was_a_time(app, db, do):
    old = db.value(
        """SELECT queuety.dispatch('h', '{}', '{"expires_at": "2001-01-01T00:00:00Z"}')"""
    )
    do("cancel", old)
    assert options_of(db, do("rerun", old)) is None


def test_it_expires_although_a_retry_and_a_step_had_lifted_the_deadline(app, db, worker, do, bury):
    old = bury(app.dispatch("h", expires_in=600))
    do("retry", old)
    worker.claim()
    worker.step(old, "charge")
    worker.complete(old)
    options = options_of(db, do("rerun", old))
    assert options.pop("expires_at") and options == {"expires_in": 600}


def test_it_has_no_steps_signals_or_batch(app, db, worker, do):
    batch_id = app.create_batch(["h"]).dispatch()
    [old] = worker.claim()
    worker.step(old, "charge")
    app.signal(old, "go")
    worker.report(old, "snoozed", seconds=0)
    worker.claim()
    worker.complete(old)
    new = do("rerun", old)
    assert (options_of(db, new), db.job(new).batch_id) == (None, None)
    assert app.get_batch(batch_id).pending == 0
    assert worker.claim() == [new]
    assert worker.receive(new, "go")["state"] == "waiting"


def test_a_child_is_rerun_on_its_own(db, do):
    family = Family(db)
    [child] = family.wait_on(family.start(), items(1))
    do("skip", child)
    assert options_of(db, do("rerun", child)) is None


def test_a_callback_can_still_read_its_batch(app, db, worker, do):
    batch_id = app.create_batch([]).then("h").dispatch()
    worker.complete(*worker.claim())
    assert options_of(db, do("rerun", 1)) == {"callback_of": batch_id}


def test_a_unique_job_stays_unique(app, db, do):
    warnings = []
    db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    old = app.dispatch("h", unique_key="k")
    do("cancel", old)
    new = do("rerun", old)
    assert (app.dispatch("h", unique_key="k"), warnings) == (new, [])
    assert do("rerun", old) == new
    assert f"job {new}, stands in" in warnings[0]


def test_what_cannot_be_rerun(app, db, worker, do, bury):
    holder = bury(app.dispatch("h", order_key="k", catch="hook"))
    hook = db.value("SELECT id FROM queuety_jobs WHERE handler = 'hook'")
    do("cancel", hook)
    causes = {
        holder: 'holds the line of order key "k"',
        hook: f"is a hook of job {holder}",
        app.dispatch("h"): "is pending",
        999: "there is no job 999",
    }
    for job_id, cause in causes.items():
        with pytest.raises(psycopg.Error, match=cause):
            do("rerun", job_id)
