"""What an ordered job or a retry costs must not grow with what is around it. Judged by buffers."""

from itertools import pairwise

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker

READS = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid))
    FROM pg_class WHERE relnamespace = 'queuety'::regnamespace AND relname ~ %s"""


def reads(db, tables, action):
    """The buffers and index entries that the action reads in the tables that match."""
    with db.connection.transaction():
        before = db.value(READS, tables)
        action()
        return int(db.value(READS, tables) - before)


def load(db, count, keys, **options):
    query = """SELECT queuety_dispatch_many(
            jsonb_agg(%s || jsonb_build_object('order_key', (n %% %s)::text)))
        FROM generate_series(1, %s) n"""
    return db.value(query, Jsonb({"handler": "h", **options}), keys, count)


def step(worker, completed=(), slots=10):
    """An exchange whose bookmarks do not expire, so that no count depends on timing."""
    cursor = worker.reply["cursor"] or {}
    for bookmark in (cursor.get("lines", {}), *cursor.get("bookmarks", {}).values()):
        bookmark["until"] = "infinity"
    reports = [{"id": id, "claim": worker.claims[id], "outcome": "completed"} for id in completed]
    return worker.exchange(slots, reports=reports, cursor=cursor or None)


def settle(db, worker):
    while db.value("SELECT EXISTS (SELECT FROM queuety.line_change)"):
        step(worker, slots=0)


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


@pytest.fixture
def old_snapshot(dsn):
    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        yield


def test_plain_jobs_and_lines_that_cannot_move_cost_an_exchange_one_probe(app, db, worker):
    load(db, 4000, 2000, delay=3600)
    settle(db, worker)
    db.execute("VACUUM queuety.line_change")
    scans = "SELECT sum(pg_stat_get_xact_numscans(oid)) FROM pg_class WHERE relname ~ '^line_'"
    counts = []
    for _ in range(5):  # a probe that the machine happens to delay is taken for one of dead entries
        plain = app.dispatch("h")
        with db.connection.transaction():
            before = db.value(scans)
            assert worker.exchange(10) == [plain]
            counts.append(db.value(scans) - before)
    assert min(counts) == 1


def test_a_job_costs_the_same_after_ten_times_as_many_under_an_old_snapshot(
    db, worker, old_snapshot
):
    def run_two():
        first, second = load(db, 2, 1)
        assert step(worker) == [first]
        assert step(worker, [first]) == [second]
        assert step(worker, [second]) == []

    costs = []
    for done in (300, 3000):
        dispatch = (
            "SELECT array_agg(queuety_dispatch('h', options => %s)) FROM generate_series(1, %s)"
        )
        ids = db.value(dispatch, Jsonb({"order_key": "0"}), done)
        settle(db, worker)
        db.execute("SELECT queuety.cancel_pending(%s::bigint[])", ids)
        settle(db, worker)
        step(worker)
        costs.append(reads(db, "^line_", run_two))
    assert costs[1] < 1.5 * costs[0]


def test_a_step_costs_the_same_with_ten_times_the_keys_and_a_longer_line(db, worker):
    costs = []
    for size in (500, 5000):
        load(db, size, size, delay=3600)
        first, second = db.value(
            "SELECT (queuety_dispatch_many(%s))[1:2]",
            Jsonb([{"handler": "h", "order_key": f"long {size}"}] * size),
        )
        settle(db, worker)
        assert step(worker) == [first]
        costs.append(reads(db, "^(line_|job)", lambda id=first: step(worker, [id])))
        assert db.job(second).status == "processing"
    assert costs[1] < 1.5 * costs[0]


def test_a_step_places_only_so_many_jobs_and_the_worker_comes_back(db, worker):
    load(db, 2500, 2500, delay=3600)
    assert worker.claim(10) == [] and not worker.reply["exhausted"]
    assert 1000 <= db.value("SELECT count(*) FROM queuety.line_entry") <= 1050


def test_no_job_passes_one_that_was_committed_behind_the_bookmark(app, db, dsn, worker):
    with psycopg.connect(dsn) as user:
        late = app.dispatch("h", order_key="k", conn=user)
        load(db, 1500, 1, delay=3600)
        step(worker)
    later = app.dispatch("h", order_key="k")
    assert step(worker) == [late]
    assert step(worker, [late]) == [later]


@pytest.mark.parametrize("queues", [["default"], None])
def test_a_line_does_not_fall_behind_the_claims_bookmarks(app, db, queues):
    worker = SqlWorker(db, ["h"], queues)
    first, second = load(db, 2, 1)
    assert step(worker) == [first]
    worker.reply["cursor"] = db.value(
        """SELECT queuety.note_gap(queuety.move_bookmark(
            %s, '0 default', jsonb_build_array(now(), 0), NULL, now() - interval '1 s'
        ), 0, '', NULL, '1 s')""",
        Jsonb(worker.reply["cursor"]),
    )
    assert step(worker, [first]) == [second]


def test_a_moving_line_does_not_scan_what_an_old_snapshot_keeps(app, db, worker, old_snapshot):
    ids = load(db, 6, 1)
    # Bookmarks stay 100 ms in the past, so the dead entries must be older than that.
    earlier = db.value("SELECT now() - interval '1 minute'")
    app.batch([app.prepare("h", run_at=earlier) for _ in range(3000)])
    db.execute("DELETE FROM queuety.job WHERE id > %s", ids[-1])
    db.execute("UPDATE queuety.job SET available_at = available_at - interval '1 hour'")
    assert step(worker) == ids[:1]
    # A claim sets these only after a slow scan, and a fast machine has none.
    worker.reply["cursor"]["bookmarks"] = {
        "0 default": {"value": ["-infinity", 0]},
        "levels of default": {"value": True},
    }
    costs = []
    for done, next in pairwise(ids):
        costs.append(reads(db, "^job_ready$", lambda id=done: step(worker, [id])))
        assert db.job(next).status == "processing" and not worker.reply["exhausted"]
    assert costs[0] > 3000 and costs[-1] < 300, costs

    app.dispatch("h", delay=3600)  # a claim may skip a queue that has no job at all
    worker.reply["cursor"]["lines"]["moved_at"] = "-infinity"
    step(worker)
    assert worker.reply["wait"] == 0 and "bookmarks" not in worker.reply["cursor"]


def test_retrying_a_batch_costs_the_same_for_each_job_at_ten_times_the_size(db, worker):
    costs = []
    for size in (100, 1000):
        batch = db.value("SELECT queuety_create_batch(%s)", Jsonb([{"handler": "h"}] * size))
        db.execute(
            "SELECT queuety.archive(array_agg(ctid), array_agg('buried'::text)) FROM queuety.job"
        )
        costs.append(reads(db, "", lambda: db.execute("SELECT queuety_retry_buried()")) / size)
        assert db.rows("SELECT pending, buried FROM queuety_batches WHERE id = %s", batch) == [
            (size, 0)
        ]
        db.execute("SELECT queuety_cancel_batch(%s)", batch)
    assert costs[1] < 1.3 * costs[0], costs
