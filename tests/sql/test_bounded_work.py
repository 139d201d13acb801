"""Each call of a worker does a bounded amount of work, however much there is to do."""

from itertools import pairwise

import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker

WAITING = "SELECT count(*) FROM queuety.job WHERE waiting_for > 0"
# Random, so that PostgreSQL cannot compress it.
MEGABYTE = (
    "(SELECT to_jsonb(string_agg(gen_random_uuid()::text, '')) FROM generate_series(1, 28000))"
)


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


def steps(count, step):
    """How much each step takes off the count, until that is 0."""
    counts = [count()]
    while counts[-1]:
        assert len(counts) < 100, counts
        step()
        counts.append(count())
    return [before - after for before, after in pairwise(counts)]


def dispatch_many(db, item, count):
    return db.value("SELECT queuety_dispatch_many(%s)", Jsonb([item] * count))


@pytest.mark.parametrize("are_edges_checked", [True, False])
def test_many_children_are_released_in_steps(app, db, worker, are_edges_checked):
    [parent] = app.batch(["h"])
    worker.claim()
    dispatch_many(db, {"handler": "child", "after": parent}, 4500)
    for _ in range(5 * are_edges_checked):
        worker.exchange()

    worker.complete(parent)
    assert db.value(WAITING) >= 2500
    worker.exchange(1)
    assert not worker.reply["exhausted"] and worker.reply["wait"] < 0.01
    assert max(steps(lambda: db.value(WAITING), worker.exchange)) <= 1000


def test_children_that_are_not_in_order_of_id_take_few_steps_too(app, db, worker):
    [parent] = app.batch(["h"])
    worker.claim()
    children = [{"handler": "child", "after": parent, "unique_key": str(n)} for n in range(5000)]
    db.execute("SELECT queuety_dispatch_many(%s)", Jsonb(children))
    worker.complete(parent)
    assert len(steps(lambda: db.value(WAITING), worker.exchange)) <= 15


def test_a_long_line_of_descendants_is_cancelled_in_steps(app, db, worker):
    [parent] = app.batch(["h"])
    worker.claim()
    app.cancel(parent)
    app.chain([{"handler": "link", "after": parent}] + ["link"] * 2500).dispatch()
    worker.report(parent, "released")

    assert max(steps(lambda: db.count("pending"), worker.exchange)) <= 1000
    assert db.count("cancelled") == 2502


@pytest.mark.parametrize("limit", [None, 100])
def test_a_claim_is_bounded_in_bytes_and_the_worker_comes_straight_back(app, worker, limit):
    options = {"concurrency_group": limit and "g", "concurrency_limit": limit}
    ids = [app.dispatch("h", "x" * size * 10**6, **options) for size in (7, 7, 2, 2, 2)]
    claims = [(worker.claim(10), worker.reply["exhausted"]) for _ in range(4)]
    assert claims == [(ids[:1], False), (ids[1:2], False), (ids[2:4], False), (ids[4:], True)]


def test_retention_is_bounded_in_bytes(db, worker):
    db.execute(f"SELECT queuety_dispatch('h', {MEGABYTE}) FROM generate_series(1, 40)")
    while ids := worker.claim(40):
        worker.complete(*ids)
    db.execute("SELECT queuety.set_retention('0')")
    assert db.value("SELECT queuety.maintain()") < 1 and 0 < db.count("completed") < 10
    db.execute("SELECT queuety.maintain()")
    assert db.count("completed") == 0


def test_retention_is_bounded_in_edges_and_keeps_what_an_edge_still_needs(app, db, worker):
    parents = app.batch(["h"] * 100)
    worker.complete(*worker.claim(100))
    app.batch([{"handler": "h", "after": parents}] * 100)
    worker.complete(*worker.claim(100))
    db.execute("""SELECT queuety.set_retention('0');
        INSERT INTO queuety.purged_failure VALUES (-1, 'epoch'), (-2, 'epoch');
        INSERT INTO queuety.dependency VALUES (-1, 0, 'new', false)""")
    assert db.value("SELECT queuety.maintain()") < 1 and 0 < db.count("completed") < 100
    assert db.rows("SELECT job_id FROM queuety.purged_failure") == [(-1,)]


def test_a_heartbeat_recovers_only_so_many_jobs(app, db):
    app.batch(["h"] * 2000)
    for silent in [SqlWorker(db, ["h"], concurrency=100) for _ in range(20)]:
        silent.claim(100)
        silent.go_silent()
    recovered = steps(
        lambda: db.count("processing"), lambda: db.execute("SELECT queuety.heartbeat('{}')")
    )
    assert recovered == [400] * 5
    assert db.value("SELECT count(*) FROM queuety.failure WHERE attempt = 1") == 2000


def test_the_callbacks_of_many_batches_are_each_enqueued_once(db, worker):
    callbacks = Jsonb({"finally": {"handler": "done", "payload": list(range(1000))}})
    create = "SELECT queuety_create_batch(%s, %s) FROM generate_series(1, 300)"
    db.execute(create, Jsonb([{"handler": "h"}]), callbacks)
    worker.complete(*worker.claim(300))
    steps(lambda: db.value("SELECT sum(pending) FROM queuety_batches"), worker.exchange)
    assert db.count("pending") == 300


def test_old_batches_and_dead_locks_are_deleted_in_steps(db):
    db.execute("""
        SELECT queuety.set_retention('0'), queuety_create_batch('[]') FROM generate_series(1, 2500);
        INSERT INTO queuety.lock SELECT n, n, n FROM generate_series(1, 2500) n;
        INSERT INTO queuety.lock_waiter SELECT n, n FROM generate_series(1, 2500) n;
        INSERT INTO queuety.purged_failure SELECT n, 'epoch' FROM generate_series(1, 12000) n""")
    tables = ["batch", "lock", "lock_waiter", "purged_failure"]
    left = "SELECT " + ", ".join(
        f"(SELECT count(*) AS {table} FROM queuety.{table})" for table in tables
    )
    seen = [(db.value("SELECT queuety.maintain()") < 1, *db.rows(left)[0]) for _ in range(3)]
    assert seen == [
        (True, 1500, 1500, 1500, 7000),
        (True, 500, 500, 500, 2000),
        (False, 0, 0, 0, 0),
    ]


def test_a_backlog_is_moved_to_its_handlers_queue_in_steps(app, db):
    dispatch_many(db, {"handler": "h"}, 5000)
    db.execute("SELECT queuety.publish(%s)", Jsonb({"h": {"queue": "mail"}}))
    left = "SELECT count(*) FROM queuety.job WHERE queue = 'default'"
    assert db.value(left) == 3000
    assert steps(lambda: db.value(left), lambda: db.execute("SELECT queuety.maintain()")) == [
        2000,
        1000,
    ]


def test_jobs_left_behind_by_a_recovery_are_not_taken_for_the_only_suspect(app, db, dsn, worker):
    first, second = app.batch([{"handler": "h", "max_attempts": 1}] * 2)
    worker.claim(2)
    worker.go_silent()
    with db.connection.transaction(force_rollback=True):
        db.execute("SELECT queuety_cancel(%s)", second)
        assert app.recover() == 1
    assert app.recover() == 1
    assert [(db.job(id).status, db.job(id).attempts) for id in (first, second)] == [
        ("pending", 0)
    ] * 2
