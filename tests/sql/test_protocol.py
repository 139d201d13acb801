"""Claim tokens, reports and recovery, as any worker meets them."""

import json

import msgspec
import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg.running.attempt import Attempt
from tests.support.database import Database, SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


@pytest.mark.parametrize("outcome", ["completed", "failed", "buried", "released", "progress"])
def test_a_report_with_an_old_token_changes_nothing(app, db, worker, outcome):
    job_id, _ = app.batch([{"handler": "h", "concurrency_group": "g", "concurrency_limit": 1}] * 2)
    worker.claim()
    worker.report(job_id, "released")
    heir = SqlWorker(db, ["h"])
    heir.claim()
    before = db.job(job_id)

    worker.report(job_id, outcome, value=1)
    worker.complete(job_id)
    with pytest.raises(psycopg.Error, match="no longer this attempt's"):
        db.execute("SELECT queuety.complete(%s, %s)", job_id, worker.claims[job_id])
    assert db.job(job_id) == before and worker.claim() == []


def test_a_report_can_be_sent_twice(app, db, worker):
    failed, completed = app.batch(["h", "h"])
    worker.claim(2)
    for _ in range(2):
        worker.fail(failed)
        worker.complete(completed)
    assert db.value("SELECT count(*) FROM queuety.failure") == db.count("completed") == 1


def test_progress_and_an_ending_in_one_call_both_count_in_either_order(app, db, worker):
    listed, before, after = ids = app.batch(["h"] * 3)
    worker.claim(3)
    claim = worker.claims[listed]
    steps = [(listed, "progress"), (before, "progress"), (before, "buried")]
    steps += [(after, "completed"), (after, "progress")]
    reports = [{"id": id, "claim": claim, "outcome": outcome, "value": 7} for id, outcome in steps]
    db.execute(
        "SELECT queuety.exchange(%s, 0, 0, NULL, ARRAY[%s], ARRAY[%s], reports => %s)",
        *(worker.id, listed, claim, Jsonb(reports)),
    )
    assert [(job.status, job.progress) for job in map(db.job, ids)] == [
        *(("completed", 7), ("buried", 7), ("completed", 7))
    ]


def test_a_locked_job_is_deferred_and_holds_up_no_other(app, db, dsn, worker):
    locked, free = app.batch(["h", "h"])
    worker.claim(2)
    with psycopg.connect(dsn) as operator:
        operator.execute("SELECT queuety_cancel(%s)", [locked])
        assert worker.try_to_complete(locked, free)["deferred"] == [locked]
    worker.complete(locked)
    assert (db.job(locked).status, db.job(free).status) == ("cancelled", "completed")


def test_a_job_that_finishes_while_recovery_looks_at_it_stays_finished(app, db, dsn, worker):
    job_id = app.dispatch("h")
    worker.claim()
    worker.go_silent()
    with psycopg.connect(dsn) as handler:
        handler.execute("SELECT queuety.complete(%s, %s)", [job_id, worker.claims[job_id]])
        assert app.recover() == 0
    assert app.recover() == 0
    assert (db.job(job_id).status, db.job(job_id).last_error) == ("completed", None)


def test_a_worker_in_the_middle_of_a_report_is_not_recovered(app, db, dsn):
    worker = SqlWorker(Database(dsn), ["h"])
    job_id = app.dispatch("h")
    worker.claim()
    worker.go_silent()
    with worker.db.connection, worker.db.connection.transaction():
        worker.complete(job_id)
        assert app.recover() == 0
    assert db.job(job_id).status == "completed"


def test_a_recovered_worker_is_told_so(app, worker):
    app.dispatch("h")
    worker.claim()
    worker.go_silent()
    assert app.recover() == 1
    with pytest.raises(psycopg.Error, match="was silent for too long"):
        worker.claim()


def test_jobs_that_may_not_have_started_are_not_buried_for_a_silence(app, db):
    ids = app.batch([{"handler": "h", "max_attempts": 1}] * 5)
    worker = SqlWorker(db, ["h"], concurrency=2)
    worker.claim(2, look_ahead=3)
    worker.go_silent()
    assert app.recover() == 5
    assert {(job.status, job.attempts) for job in map(db.job, ids)} == {("pending", 0)}


@pytest.mark.parametrize(("settings", "shown"), [({"tries": 1}, 2), ({"max_attempts": 5}, 5)])
def test_max_attempts_covers_a_retry_by_hand(app, db, settings, shown):
    db.execute("SELECT queuety.publish(%s)", Jsonb({"h": settings}))
    worker, job_id = SqlWorker(db, ["h"]), app.dispatch("h")
    worker.claim()
    worker.report(job_id, "buried", error={})
    app.retry(job_id)
    assert db.job(job_id).max_attempts == shown

    worker.claim()
    attempt = msgspec.json.decode(json.dumps(worker.reply["jobs"][0]), type=Attempt)
    assert (attempt.number, attempt.max_attempts, attempt.is_last) == (2, shown, True)
    assert db.job(job_id).max_attempts == shown
    worker.fail(job_id)
    job = db.job(job_id)
    assert (job.status, job.attempts, job.max_attempts) == ("buried", 2, shown)


def test_an_aggregate_of_no_rows_is_an_empty_list(db):
    nothing = "(SELECT jsonb_agg(1) WHERE false)"
    assert db.value(f"SELECT queuety_dispatch_many({nothing})") == []
    db.execute(f"SELECT queuety_create_batch({nothing})")
    assert db.rows("SELECT total, finished_at IS NOT NULL AS is_done FROM queuety_batches") == [
        (0, True)
    ]


@pytest.mark.parametrize("seconds", ["nan", "infinity", "1e15", "-1", None])
def test_advance_time_refuses_what_is_no_span(db, seconds):
    with pytest.raises(psycopg.Error, match="seconds must be from 0 to 1000 years"):
        db.execute("SELECT queuety.advance_time(%s, %s::float8)", SqlWorker(db, ["h"]).id, seconds)
