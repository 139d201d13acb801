"""Jobs that wait for others."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from queuety_pg import InvalidInput
from tests.support.database import Database, SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


@pytest.fixture
def second_session(dsn):
    db = Database(dsn)
    with db.connection:
        yield db


def test_a_child_waits_for_all_of_its_parents(app, db, worker):
    a, b = app.batch(["h", "h"])
    child = db.value("SELECT queuety_dispatch('h', after => ARRAY[%s, %s, %s]::bigint[])", a, b, a)
    assert worker.claim(10) == [a, b]
    worker.complete(a)
    assert worker.claim(10) == []
    worker.complete(b)
    assert worker.claim(10) == [child]
    late = app.dispatch("h", after=[a, b])
    assert worker.claim(10) == [late]


def test_retrying_a_buried_parent_to_success_releases_the_child(app, worker):
    parent = app.dispatch("h", max_attempts=1)
    child = app.dispatch("h", after=parent)
    worker.fail(*worker.claim(10))
    late = app.dispatch("h", after=parent)
    assert worker.claim(10) == [] and app.get(child).status == "pending"
    app.retry(parent)
    worker.complete(*worker.claim(10))
    assert worker.claim(10) == [child, late]


def test_cancelling_a_job_or_purging_a_buried_one_cancels_its_descendants(app, db, worker):
    buried = app.chain([{"handler": "h", "max_attempts": 1}, "h", "h"]).dispatch()
    worker.fail(*worker.claim())
    cancelled = app.chain(["h"] * 3000).dispatch()
    assert app.cancel(cancelled + 1)
    assert (db.count("cancelled"), app.get(cancelled).status) == (2999, "pending")
    assert app.purge(0, status="buried") == 1
    assert [app.get(buried + n).status for n in (1, 2)] == ["cancelled"] * 2


def test_an_unknown_or_cancelled_parent_is_refused(app, db):
    app.cancel(cancelled := app.dispatch("h"))
    for parent, status in ((cancelled, "cancelled"), (99, "unknown")):
        with pytest.raises(InvalidInput, match=f"job {parent}, which is {status}"):
            app.dispatch("h", after=parent)
    assert db.count("pending") == 0


def test_two_last_parents_that_finish_together_release_the_child_once(
    app, db, worker, second_session
):
    rival = SqlWorker(second_session, ["h"])
    parents = app.batch(["h", "h"])
    child = app.dispatch("h", after=parents)
    assert worker.claim() + rival.claim() == parents
    with db.connection.transaction():
        worker.complete(parents[0])
        rival.complete(parents[1])  # which does not wait for the first to commit
    assert worker.claim(10) + rival.claim(10) == [child]


def test_a_child_dispatched_while_its_parent_is_finishing_runs(app, db, worker, second_session):
    rival = SqlWorker(second_session, ["h"])
    parent = app.dispatch("h")
    worker.claim()
    with db.connection.transaction():
        worker.complete(parent)
        child = app.dispatch("h", after=parent)
        assert rival.claim() == []
    assert rival.claim(10) + worker.claim(10) == [child]


def test_children_that_race_their_parents_each_run_once(app, db, start_worker, journal):
    start_worker("basic", "--workers", 2, QUEUETY_POLL_INTERVAL=600)
    db.wait_until_asleep(workers=2)
    with ThreadPoolExecutor(4) as threads:
        children = list(
            threads.map(lambda _: app.dispatch("echo", after=app.batch(["noop"] * 2)), range(300))
        )
    db.wait_until_drained()
    assert sorted(run.id for run in journal.entries("ran")) == sorted(children)


@pytest.mark.parametrize(
    "setting",
    [
        "SELECT 1",
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "SET CONSTRAINTS ALL IMMEDIATE",
    ],
)
def test_an_open_transaction_with_a_child_holds_up_nobody(
    app, db, dsn, start_worker, journal, setting
):
    parent = app.dispatch("gated")
    start_worker("basic", QUEUETY_POLL_INTERVAL=600)
    journal.wait_for("started")
    with psycopg.connect(dsn) as conn:
        conn.execute(setting)
        child = app.dispatch("noop", after=parent, conn=conn)
        journal.open_gate("main")
        db.wait_for(parent)
        db.wait_for(app.dispatch("noop"))
    db.wait_for(child)


def test_a_child_outlives_the_purge_of_its_completed_parent(app, db, dsn, worker):
    parent = app.dispatch("h")
    delayed = app.dispatch("h", after=parent, delay=60)
    with psycopg.connect(dsn) as conn:
        uncommitted = app.dispatch("h", after=parent, conn=conn)
        worker.complete(*worker.claim())
        assert app.purge(0) == 1
    db.make_due()
    assert sorted(worker.claim(10)) == [delayed, uncommitted]


def test_a_child_that_commits_after_its_parent_was_cancelled_and_purged_is_cancelled(
    app, dsn, worker
):
    parent = app.dispatch("h")
    with psycopg.connect(dsn) as conn:
        child = app.dispatch("h", after=parent, conn=conn)
        app.cancel(parent)
        assert app.purge(0) == 1
    assert worker.claim() == [] and app.get(child).status == "cancelled"


def test_a_long_chain_and_a_wide_fan_in_complete(app, db, flush):
    first = app.chain(["noop"] * 1000).dispatch()
    parents = app.batch(["noop"] * 10_000)
    child = app.dispatch("noop", after=parents)
    flush("basic")
    assert db.count("completed") == 11_001
    assert not db.value("""SELECT count(*) FROM queuety.dependency d
        JOIN queuety_jobs parent ON parent.id = d.parent_id
        JOIN queuety_jobs child ON child.id = d.child_id
        WHERE child.started_at < parent.finished_at""")
    assert app.get(first).finished_at < app.get(child).started_at
