"""maintain() deletes the state of idle rate windows, and of no other."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tests.support.database import Database, SqlWorker
from tests.support.waiting import PATIENCE

WINDOWS = """SELECT key, max(e.number) FROM queuety.rate_window
    JOIN queuety.rate_entry e USING (key) GROUP BY key ORDER BY key"""
ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'queuety'::regnamespace"""
LOCKS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"


def claim(db, key, span="1 h"):
    """Whether a job may start in this window, which allows one in the span."""
    query = "SELECT queuety_dispatch(%s, rate_limit => 1, rate_window => %s, rate_key => %s)"
    return [db.value(query, key, span, key)] == SqlWorker(db, [key]).claim()


def add_windows(db, prefix, windows, entries, age):
    db.execute(
        """WITH added AS (
            INSERT INTO queuety.rate_window
            SELECT 'key ' || %s || n, %s, '1 h' FROM generate_series(1, %s) n RETURNING *)
        INSERT INTO queuety.rate_entry
        SELECT key, generate_series(1, last_number), now() - %s::interval FROM added""",
        *(prefix, entries, windows, age),
    )


@pytest.fixture
def expired(db):
    add_windows(db, "w", windows=2, entries=1, age="2 h")


@contextmanager
def sweep_under_way(db):
    """The sweep has read both windows as expired, and is held up at the first."""
    sweeper = Database(db.dsn)
    with sweeper.connection, ThreadPoolExecutor(1) as thread, psycopg.connect(db.dsn) as obstacle:
        obstacle.execute("SELECT FROM queuety.rate_entry WHERE key = 'key w1' FOR UPDATE")
        sweep = thread.submit(sweeper.value, "SELECT queuety.maintain()")
        db.wait_until_blocked()
        yield
        obstacle.rollback()
        sweep.result(PATIENCE)


@pytest.mark.parametrize("has_entries", [True, False])
def test_a_window_that_is_entered_during_the_sweep_survives(db, expired, has_entries):
    if not has_entries:
        db.execute("DELETE FROM queuety.rate_entry WHERE key = 'key w2'")
    with sweep_under_way(db):
        assert claim(db, "w2")
    [(key, last_number)] = db.rows(WINDOWS)
    assert key == "key w2" and last_number > 1
    assert not claim(db, "w2")


def test_so_does_one_that_refuses_a_job_with_a_longer_span(db, expired):
    with sweep_under_way(db):
        assert not claim(db, "w2", span="1 day")
    assert db.rows(WINDOWS) == [("key w2", 1)]
    assert SqlWorker(db, ["w2"]).claim() == []


def test_the_sweep_waits_for_no_claim(db, dsn, expired):
    claimer = Database(dsn)
    db.execute("SET lock_timeout = '1 ms'")
    with claimer.connection, claimer.connection.transaction():
        assert claim(claimer, "w2")
        db.execute("SELECT queuety.maintain()")
    assert db.rows(WINDOWS) == [("key w2", 2)]


def test_a_claim_waits_for_no_sweep(db, dsn, expired):
    db.execute("SET lock_timeout = '1 ms'")
    with psycopg.connect(dsn) as sweeper:
        sweeper.execute("SELECT queuety.maintain()")
        assert not claim(db, "w2")
    assert SqlWorker(db, ["w2"]).claim()


def test_each_step_is_bounded_and_the_sweep_gets_through_all_windows(db):
    add_windows(db, "a busy", windows=10, entries=6000, age="1 min")
    add_windows(db, "b live", windows=20_000, entries=1, age="1 min")
    add_windows(db, "c long", windows=1, entries=20_000, age="2 h")
    add_windows(db, "d idle", windows=3000, entries=2, age="2 h")
    for _ in range(50):
        with db.connection.transaction():
            before, pause = db.value(ROWS_READ), db.value("SELECT queuety.maintain()")
            assert db.value(ROWS_READ) - before < 16_000
            assert db.value(LOCKS) <= 500
        if pause >= 1:
            break
    assert db.value("SELECT count(*) FROM queuety.rate_window") == 20_010
    assert db.value("SELECT count(*) FROM queuety.rate_entry") == 80_000

    first = "WHERE key = 'key a busy1'"
    db.execute(f"UPDATE queuety.rate_entry SET taken_at = '2000-01-01' {first} AND number < 10")
    db.execute("SELECT queuety.maintain()")  # the next sweep starts from the beginning
    assert db.value(f"SELECT min(number) FROM queuety.rate_entry {first}") == 10
