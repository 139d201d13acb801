"""Unique jobs and debouncing."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from queuety_pg import QueuetyError
from tests.support.database import SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def test_what_counts_as_a_twin(app, db):
    first = app.dispatch("h", {"a": 1, "b": "1.0"}, unique=True)
    assert app.dispatch("h", {"b": "1.0", "a": 1.0}, unique=True, queue="other") == first
    assert first == db.value(
        """SELECT queuety_dispatch('h', '{"b": "1.0", "a": 1.00}', is_unique => true)"""
    )
    keyed = app.dispatch("h", {"n": 1}, unique_key="k")
    assert app.prepare("h", {"n": 2}).unique("k").dispatch() == keyed
    others = [
        app.dispatch("h", {"a": 1, "b": "1"}, unique=True),
        app.dispatch("h", {"a": 1, "b": "1.0"}),
        app.dispatch("g", {"a": 1, "b": "1.0"}, unique=True),
        app.dispatch("g", unique_key="k"),
    ]
    assert len({first, keyed, *others}) == db.count("pending") == 6


def test_a_job_is_a_twin_until_it_has_finished(app, db, worker):
    first = app.dispatch("h", unique=True, backoff=[0])
    worker.claim()
    assert app.dispatch("h", unique=True) == first
    worker.fail(first)
    assert app.dispatch("h", unique=True) == first
    worker.complete(*worker.claim())
    assert db.value("SELECT count(*) FROM queuety.unique_job") == 0
    assert app.dispatch("h", unique=True) != first


def test_a_pending_twin_does_not_start_until_the_dispatching_transaction_ends(app, dsn, worker):
    first = app.dispatch("h", unique=True)
    with psycopg.connect(dsn) as conn:
        assert app.dispatch("h", unique=True, conn=conn) == first
        assert worker.claim() == []
    assert worker.claim() == [first]


def test_an_open_transaction_does_not_keep_a_running_twin_from_finishing(app, db, dsn, worker):
    first = app.dispatch("h", unique=True)
    worker.claim()
    with psycopg.connect(dsn) as conn:
        assert app.dispatch("h", unique=True, conn=conn) == first
        assert worker.try_to_complete(first)["deferred"] == []
        assert db.job(first).status == "completed"


def test_every_call_returns_an_id_while_workers_finish_the_twins(app, db, start_worker, threads):
    start_worker("basic", "--workers", 2)
    db.wait_until_asleep(workers=2)

    def produce(_):
        return [app.dispatch("noop", {"n": n % 10}, unique=True) for n in range(300)]

    ids = {id for some in threads.map(produce, range(4)) for id in some}
    db.wait_until_drained()
    assert len(ids) > 10
    assert ids == {row.id for row in db.rows("SELECT id FROM queuety_jobs")}


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("ending", ["rollback", "commit"])
def test_a_dispatch_waits_for_an_uncommitted_twin(app, db, dsn, threads, isolation, ending):
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
        second.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        app.dispatch("h", unique=True, conn=first)
        waiting = threads.submit(app.dispatch, "h", unique=True, conn=second)
        db.wait_until_blocked()
        getattr(first, ending)()
        if (isolation, ending) == ("REPEATABLE READ", "commit"):
            assert isinstance(waiting.exception(), psycopg.errors.SerializationFailure)
            second.rollback()
            waiting = threads.submit(app.dispatch, "h", unique=True, conn=second)
        job_id = waiting.result()
    assert db.rows("SELECT id FROM queuety_jobs") == [(job_id,)]


def test_an_old_snapshot_never_takes_a_finished_job_for_a_twin(app, dsn, worker):
    app.dispatch("h", unique=True)
    with psycopg.connect(dsn) as conn:
        conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        worker.complete(*worker.claim())
        job_id = app.dispatch("h", unique=True, conn=conn)
    assert worker.claim() == [job_id]


def test_a_buried_job_with_a_newer_twin_stays_buried_and_the_rest_are_retried(app, worker, caplog):
    ids = app.batch(
        {"handler": "h", "payload": n, "unique": True, "max_attempts": 1} for n in (1, 2)
    )
    for job_id in worker.claim(2):
        worker.fail(job_id)
    twin = app.dispatch("h", 1, unique=True)

    message = f"job {ids[0]} stays buried: it is unique, and its twin, job {twin}, has not finished"
    with pytest.raises(QueuetyError, match=message):
        app.retry(ids[0])
    assert app.retry_buried() == 1
    assert message in caplog.text
    assert app.dispatch("h", 2, unique=True) == ids[1]


def test_batches_in_opposite_orders_do_not_deadlock(app, db, threads):
    for round in range(10):
        items = [{"handler": "h", "payload": [round, n], "unique": True} for n in range(100)]
        forward, backward = threads.map(app.batch, [items + items[:1], items[::-1]])
        assert forward == [*reversed(backward), forward[0]]
        assert [db.job(id).payload for id in forward[:3]] == [[round, n] for n in range(3)]
    assert db.count("pending") == 1000


def debounce(app, payload, **options):
    return app.dispatch("h", payload, unique_key="k", replace=True, **options)


def test_replace_updates_a_pending_jobs_payload_and_due_time(app):
    first = debounce(app, 1, delay=10)
    assert debounce(app, 2, delay=600) == first
    job = app.get(first)
    assert job.payload == 2 and job.available_at - job.created_at > timedelta(seconds=600)


@pytest.mark.parametrize("ending", ["completed", "buried", "cancelled"])
def test_one_successor_waits_until_the_running_job_has_finished_for_good(app, db, worker, ending):
    running = debounce(app, 1, backoff=[0])
    worker.claim()
    successor = debounce(app, 2)
    assert successor != running and debounce(app, 3) == successor
    worker.fail(running)
    assert debounce(app, 4) == successor
    assert worker.claim(10) == [running]

    if ending == "cancelled":
        app.cancel(running)
    worker.report(running, "buried" if ending == "buried" else "completed")
    assert (db.job(running).status, db.job(running).payload) == (ending, 1)
    assert worker.claim(10) == [successor] and db.job(successor).payload == 4


def test_racing_replacements_make_one_successor(app, db, worker, threads):
    debounce(app, 0)
    worker.claim()
    assert len(set(threads.map(lambda n: debounce(app, n), range(40)))) == 1
    assert db.count("pending") == 1
