"""What a claim reads must not grow with what it leaves alone. Judged by buffers and rows."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker

BACKLOG = 100_000
# A scan of the backlog takes over 1,500 buffers, and one of its smallest index over 250.
MOST_BUFFERS = 450
MOST_ROWS = 100


def load(db, count, **item):
    query = "SELECT cardinality(queuety_dispatch_many(jsonb_agg(%s))) FROM generate_series(1, %s)"
    db.execute(query, Jsonb({"handler": "noop", **item}), count)


def cost_of(db, action):
    """The buffers and rows of queuety's tables that the action reads."""
    query = """
        SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) AS buffers,
            sum(pg_stat_get_xact_tuples_returned(oid)) AS rows
        FROM pg_class WHERE relnamespace = 'queuety'::regnamespace"""
    with db.connection.transaction():
        [before] = db.rows(query)
        action()
        [after] = db.rows(query)
    return int(after.buffers - before.buffers), int(after.rows - before.rows)


def assert_cheap(db, action):
    buffers, rows = cost_of(db, action)
    assert 0 < buffers <= MOST_BUFFERS
    assert rows <= MOST_ROWS


@pytest.fixture
def worker(db):
    """One whose session made its plans while every table was known to be empty."""
    worker = SqlWorker(db, ["noop"])
    db.execute("ANALYZE")
    for _ in range(10):
        load(db, 1)
        worker.complete(*worker.claim(10))
    return worker


def test_the_measure_sees_a_scan_of_the_backlog(db):
    load(db, BACKLOG)
    buffers, rows = cost_of(db, lambda: db.value("SELECT max(attempts) FROM queuety.job"))
    assert buffers > MOST_BUFFERS and rows >= BACKLOG


def test_statistics_from_an_empty_table_do_not_spoil_claims_or_completions(db, worker):
    load(db, BACKLOG)
    for _ in range(3):
        worker.claims.clear()
        assert_cheap(db, lambda: worker.claim(10))
        first, *others = worker.claims
        assert len(others) == 9
        assert_cheap(db, lambda ids=others: worker.complete(*ids))
        assert_cheap(db, lambda id=first: worker.fail(id))


@pytest.mark.parametrize(
    "backlog",
    [
        {"delay": 3600, "priority": 3},
        {"handler": "unknown"},
        {"queue": "elsewhere"},
        {"concurrency_group": "full", "concurrency_limit": 1},
        {"rate_limit": 1, "rate_window": 3600},
    ],
    ids=lambda backlog: "-".join(backlog),
)
def test_jobs_that_cannot_start_cost_a_claim_nothing(db, worker, backlog):
    load(db, BACKLOG, **backlog)
    worker.claim(1)  # closes the limit, if there is one
    free = db.value("SELECT queuety_dispatch('noop')")
    worker.claims.clear()
    assert_cheap(db, lambda: worker.claim(10))
    assert list(worker.claims) == [free]


def test_a_bookmark_skips_what_an_old_snapshot_keeps_and_is_dropped_before_sleep(db, dsn, worker):
    load(db, BACKLOG)
    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute("DELETE FROM queuety.job WHERE id <= (SELECT max(id) - 25 FROM queuety.job)")

        assert cost_of(db, lambda: worker.exchange(10))[0] > MOST_BUFFERS
        cursor = worker.reply["cursor"]
        cursor["bookmarks"]["0 default"]["until"] = "infinity"
        late = db.value("SELECT queuety_dispatch('noop', run_at => now() - interval '1 hour')")
        assert_cheap(db, lambda: worker.exchange(10, cursor=cursor))

        assert len(worker.exchange(10, cursor=worker.reply["cursor"])) == 5
        assert (worker.reply["wait"], worker.reply["exhausted"]) == (0, False)
        assert worker.exchange(10, cursor=worker.reply["cursor"]) == [late]


def test_look_ahead_is_bounded_in_bytes_but_free_slots_are_always_filled(db, worker):
    load(db, 20, payload="x" * 600_000)
    assert len(worker.claim(1, look_ahead=100)) == 3
    assert len(worker.claim(6, look_ahead=100)) == 6


def test_look_ahead_spends_no_rate_limit_and_lets_nothing_overtake(db, worker):
    load(db, 5, priority=1, rate_limit=100, rate_window=60)
    load(db, 5)
    assert [db.job(id).priority for id in worker.claim(2, look_ahead=100)] == [1, 1]
