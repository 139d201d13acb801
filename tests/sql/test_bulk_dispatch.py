"""A list is dispatched as a set, and must still come out as its items would one by one."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker


def dispatch_many(connection, items):
    return connection.execute("SELECT queuety_dispatch_many(%s)", [Jsonb(items)]).fetchone()[0]


def dispatch_each(connection, items):
    query = (
        "SELECT queuety.dispatch(i ->> 'handler', i -> 'payload', queuety.options_in(i)) FROM"
        " jsonb_array_elements(%s) i"
    )
    return [row[0] for row in connection.execute(query, [Jsonb(items)])]


def keyed(key, **options):
    return {"handler": "h", "unique_key": key, **options}


def random_item(rng, parent):
    choices = {
        "payload": [1, 2, 2.0, {"a": None}],
        "queue": ["other", None],
        "is_unique": [True, False],
        "unique_key": ["pending", "running", "finished", "a", "b", "c", None],
        "order_key": ["x", "y", None],
        "concurrency_group": ["g1", "g2", None],
        "concurrency_limit": [1],
        "rate_key": ["r1", "r2"],
        "rate_cost": [1, 2],
        "delay": [3600, 7200, None],
        "run_at": ["2040-01-01T00:00Z", "2041-01-01T00:00Z"],
    }
    item = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.4}
    if item.get("delay"):
        item.pop("run_at", None)
    if item.get("unique_key") and rng.random() < 0.2:
        item["replace"] = True
    if rng.random() < 0.1:
        item["after"] = [parent]
    return {"handler": "h", **item}


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_list_comes_out_as_its_items_would_one_by_one(db, dsn, isolation):
    worker = SqlWorker(db, ["h"])
    _, finished, pending = dispatch_many(
        db.connection, [keyed("running"), keyed("finished"), keyed("pending")]
    )
    worker.claim(2)
    with psycopg.connect(dsn) as conn:  # a key that is locked outlives its job
        conn.execute("SELECT FROM queuety.unique_job FOR UPDATE")
        worker.complete(finished)

    def outcome(conn, dispatch, items):
        conn.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        ids = dispatch(conn, items)
        rows = conn.execute("""
            SELECT j.id, queue, priority, lane, payload, payload_bytes, options, unique_key,
                unrouted, waiting_for, max_attempts,
                round(extract(epoch FROM available_at - now()) / 3600),
                (SELECT u.job_id = j.id FROM queuety.unique_job u WHERE u.key = unique_key),
                ARRAY(SELECT parent_id FROM queuety.dependency WHERE child_id = j.id ORDER BY 1)
            FROM queuety.job j""").fetchall()
        lanes = set(conn.execute("SELECT lane, queue FROM queuety.arrival"))
        joined = conn.execute("SELECT unnest(job_ids) FROM queuety.line_change ORDER BY 1")
        jobs = {row[0]: row[1:] for row in rows}
        places = [ids.index(id) for (id,) in joined]
        conn.rollback()
        return (
            [(min(id, pending + 1), ids.index(id), jobs[id]) for id in ids],
            len(jobs),
            lanes,
            places,
        )

    rng = random.Random(1)
    with psycopg.connect(dsn) as conn:
        for _ in range(40):
            items = [random_item(rng, pending) for _ in range(rng.choice([3, 30]))]
            assert outcome(conn, dispatch_many, items) == outcome(conn, dispatch_each, items)


def test_a_line_is_in_the_order_of_the_list_whatever_its_jobs_are(db):
    worker = SqlWorker(db, ["h"])
    [parent] = dispatch_many(db.connection, [{"handler": "h"}])
    worker.complete(*worker.claim())
    kinds = [{"after": [parent]}, {"unique_key": "z"}, {}, {"unique_key": "a", "after": [parent]}]
    kinds += [{"priority": 3}, {"is_unique": True}, {}]
    ids = dispatch_many(db.connection, [{"handler": "h", "order_key": "k", **k} for k in kinds])
    for job_id in ids:
        assert worker.claim(10) == [job_id]
        worker.complete(job_id)


@pytest.mark.parametrize(
    ("option", "good", "bad"),
    [
        *((name, "k", "") for name in ("unique_key", "order_key", "rate_key")),
        ("concurrency_group", "7", 7),
        ("rate_cost", 1, 1.0),
        ("delay", 1, "1"),
        ("run_at", "2040-01-01T00:00Z", "2040-13-01T00:00Z"),
    ],
)
def test_a_bad_value_is_refused_behind_a_good_one_and_the_first_is_named(db, option, good, bad):
    items = [
        {"handler": handler, option: value}
        for handler, value in [("a", good), ("b", good), ("b", bad), ("a", bad)]
    ]
    with pytest.raises(psycopg.Error, match=rf"^jobs\[2\]: {option} must be") as refusal:
        dispatch_many(db.connection, items)
    assert refusal.value.sqlstate == "QP001"


def test_a_null_does_not_stand_for_a_key_and_a_twins_payload_is_checked(db):
    with pytest.raises(psycopg.Error, match=r"^jobs\[1\]: replace needs a unique_key"):
        dispatch_many(db.connection, [keyed("k", replace=True), keyed(None, replace=True)])
    with pytest.raises(psycopg.Error, match=r"^jobs\[1\]: payload must be at most"):
        dispatch_many(db.connection, [keyed("k"), keyed("k", payload="x" * 2**23)])


def test_each_lane_gets_one_arrival_and_each_queue_one_announcement(db):
    items = [
        keyed(str(n), queue=f"q{n % 2}", concurrency_group=str(n % 10), delay=100 - n)
        for n in range(100)
    ]
    dispatch_many(db.connection, items)
    lanes = """SELECT lane, queue, min(available_at), max(id) FROM queuety.job
        GROUP BY 1, 2 ORDER BY 1"""  # the last of each lane is due first
    arrivals = db.rows("SELECT lane, queue, first_at, first_id FROM queuety.arrival ORDER BY 1")
    assert arrivals == db.rows(lanes) and len(arrivals) == 10
    assert db.rows("SELECT queue FROM queuety.job WHERE announce ORDER BY 1") == [("q0",), ("q1",)]


def test_a_list_holds_its_pending_twins_and_not_its_running_ones(db, dsn):
    worker, items = SqlWorker(db, ["h"]), [keyed("a"), keyed("b")]
    running, pending = dispatch_many(db.connection, items)
    worker.claim()
    with psycopg.connect(dsn) as conn, psycopg.connect(dsn) as other:
        other.execute("SET lock_timeout = '5 s'")
        assert dispatch_many(conn, items) == dispatch_many(other, items) == [running, pending]
        assert worker.claim() == []
        assert worker.try_to_complete(running)["deferred"] == []
    assert worker.claim() == [pending]


def test_a_list_that_waits_for_a_key_holds_no_later_one(db, dsn):
    query = """SELECT k FROM unnest('{a, b}'::text[]) k
        ORDER BY queuety.unique_key_for('h', NULL, jsonb_build_object('unique_key', k))"""
    early, late = (keyed(row.k, replace=True) for row in db.rows(query))
    dispatch_many(db.connection, [early])
    with ThreadPoolExecutor(1) as threads, psycopg.connect(dsn) as two, psycopg.connect(dsn) as one:
        one.execute("SELECT FROM queuety.unique_job FOR UPDATE")  # as a replacement begins
        waiting = threads.submit(dispatch_many, two, [late, early])
        db.wait_until_blocked()
        ids = dispatch_many(one, [late, early])
        one.commit()
        assert waiting.result() == ids
