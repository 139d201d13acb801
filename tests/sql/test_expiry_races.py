"""Deadlines that pass while a user's transaction is open."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.sql.test_expiry import (
    PAST,
    dispatch,
    dispatch_in_list,
    has_expired,
    heartbeat,
    publish,
    watched,
)
from tests.support.database import Database, SqlWorker
from tests.support.waiting import until

RENEWAL = {"unique_key": "k", "replace": True, "expires_in": 3600}


@pytest.fixture
def other(db):
    other = Database(db.dsn)
    yield other
    other.connection.close()


def wait_for_deadline(db, job):
    query = "SELECT queuety.is_past_deadline(options) FROM queuety.job WHERE id = %s"
    until(lambda: db.value(query, job))


def renew_in_time(db, other, **options):
    """Returns a job whose old deadline has passed, and whose renewal has yet to commit."""

    def try_once():
        job = dispatch(db, unique_key="k", expires_in=0.2, **options)
        other.execute("BEGIN")
        if dispatch(other, **RENEWAL, **options) == job:
            return job
        other.execute("ROLLBACK")  # the machine has stalled
        heartbeat(db)

    job = until(try_once)
    wait_for_deadline(db, job)
    return job


def take_snapshot(session):
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")


@pytest.mark.parametrize("lane", ["plain", "group", "handler's window", "order key"])
def test_a_renewal_that_commits_after_the_old_deadline_is_claimed(db, other, lane):
    group = {"concurrency_group": "g", "concurrency_limit": 5}
    options = {"group": group, "order key": group | {"order_key": "o"}}.get(lane, {})
    if lane == "handler's window":
        publish(db, rate_limit=100, rate_window=60)
    worker = SqlWorker(db, ["noop"])
    job = renew_in_time(db, other, **options)
    assert worker.claim() + worker.claim() == []
    other.execute("COMMIT")
    assert until(worker.claim) == [job]


@pytest.mark.parametrize("send", [dispatch, dispatch_in_list])
def test_a_twin_that_is_being_renewed_stands_in(db, other, send):
    job = renew_in_time(db, other)
    waiter = Database(db.dsn)
    with waiter.connection, ThreadPoolExecutor() as pool:
        sent = pool.submit(send, waiter, unique_key="k")
        db.wait_until_blocked()
        other.execute("COMMIT")
        assert sent.result() == job


@pytest.mark.parametrize("send", [dispatch, dispatch_in_list])
def test_an_old_snapshot_does_not_take_a_renewed_twin_for_expired(db, other, send):
    renew_in_time(db, other)
    late = Database(db.dsn)
    with late.connection:
        take_snapshot(late)
        other.execute("COMMIT")
        with pytest.raises(psycopg.errors.SerializationFailure):
            send(late, unique_key="k")


def test_a_twin_that_this_transaction_made_expire_stands_in_for_nothing(db):
    with db.connection.transaction():
        job = dispatch(db, unique_key="k")
        assert dispatch(db, unique_key="k", replace=True, expires_at=PAST) == job
        assert dispatch(db, unique_key="k") != job


@pytest.mark.parametrize("send", [dispatch, dispatch_in_list])
@pytest.mark.parametrize("ending", ["expiry", "cancel", "cancel of a child"])
def test_a_successor_that_ends_during_a_replace_leaves_its_running_twin(db, other, send, ending):
    worker = SqlWorker(db, ["noop"])
    running = dispatch(db, unique_key="k")
    worker.claim()
    options = {"expiry": {"expires_at": PAST}, "cancel of a child": {"after": running}}
    successor = dispatch(db, unique_key="k", replace=True, **options.get(ending, {}))
    other.execute("BEGIN")
    other.execute("SELECT FROM queuety.job WHERE id = %s FOR UPDATE", successor)
    waiter = Database(db.dsn)
    with waiter.connection, ThreadPoolExecutor() as pool:
        sent = pool.submit(send, waiter, unique_key="k", replace=True)
        db.wait_until_blocked()
        ends = "expire_jobs()" if ending == "expiry" else f"cancel({successor})"
        other.execute(f"SELECT queuety.{ends}; COMMIT")
    assert worker.claim() == []
    worker.complete(running)
    assert worker.claim() == [sent.result()]


def test_a_snapshot_from_before_the_sweep_can_complete_its_job(db, other):
    worker = SqlWorker(db, ["noop"])
    job = dispatch(db, expires_in=60)
    worker.claim()
    db.pass_time(100)
    take_snapshot(other)
    heartbeat(db)
    assert not watched(db)
    other.execute("SELECT queuety.complete(%s, %s)", job, worker.claims[job])
    other.execute("COMMIT")
    assert db.job(job).status == "completed"


def test_the_sweep_clears_the_due_rows_that_a_snapshot_leaves(db, other):
    cancelled, far = dispatch(db, expires_at=PAST), dispatch(db, expires_in=3600)
    take_snapshot(other)
    other.execute("SELECT queuety_cancel(id) FROM unnest(%s::bigint[]) id", [cancelled, far])
    other.execute("COMMIT")
    heartbeat(db)
    assert not watched(db)


def test_a_late_commit_does_not_wait_for_a_lap_over_locked_jobs(db, user, other):
    locked = dispatch(db, expires_at=PAST)
    user.execute("SELECT FROM queuety.job WHERE id = %s FOR UPDATE", [locked])

    # A stall during the sweep's scan looks like dead entries and moves it on, so this may repeat.
    def expires_at_once():
        other.execute("BEGIN")
        job = dispatch(other, expires_at=PAST)
        heartbeat(db)
        other.execute("COMMIT")
        db.execute("UPDATE queuety.expiry_sweep SET restart_at = 'infinity'")
        heartbeat(db)
        return has_expired(db, job)

    until(expires_at_once)
