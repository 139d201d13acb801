"""A worker of all queues: its claims keep their order, and cost no more for more queues."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.sql.test_claim_plan import cost_of, load
from tests.support.database import SqlWorker


def fill(db, queues, jobs_each=1, **item):
    db.execute(
        """SELECT queuety_dispatch_many(
            jsonb_agg(%s || jsonb_build_object('queue', to_char(n, 'fm0000'))))
        FROM unnest(%s::int[]) n, generate_series(1, %s)""",
        Jsonb({"handler": "noop", **item}),
        list(queues),
        jobs_each,
    )


def claim(worker, slots, gaps_last_until="infinity"):
    """Gaps expire by the clock, which the test replaces."""
    cursor = {"bookmarks": {}} | (worker.reply["cursor"] or {})
    cursor["bookmarks"] = {
        key: note | {"until": gaps_last_until}
        for key, note in cursor["bookmarks"].items()
        if key == "gaps"
    }
    return worker.exchange(slots, cursor=cursor)


def all_busy(db, count):
    fill(db, range(count), jobs_each=2)


def three_busy_among_delayed(db, count):
    fill(db, range(count), delay=3600)
    fill(db, range(0, count, 2), delay=3600, priority=3)
    fill(db, (0, count // 3, count // 2), jobs_each=100)


@pytest.mark.parametrize("arrange", [all_busy, three_busy_among_delayed])
def test_ten_times_the_queues_cost_a_job_no_more(db, arrange):
    def buffers_for_100_jobs(count):
        db.execute("TRUNCATE queuety.job")
        arrange(db, count)
        worker = SqlWorker(db, ["noop"], queues=None)
        for _ in range(4):
            claim(worker, 10)
        buffers, _ = cost_of(db, lambda: [claim(worker, 10) for _ in range(10)])
        assert len(worker.claims) == 140
        return int(buffers)

    assert buffers_for_100_jobs(2000) < 1.3 * buffers_for_100_jobs(200)


def test_busy_queues_take_turns_across_gaps(db):
    three_busy_among_delayed(db, 300)
    worker = SqlWorker(db, ["noop"], queues=None)
    served = [db.job(*claim(worker, 1)).queue for _ in range(9)]
    assert served == ["0000", "0100", "0150"] * 3


def test_an_urgent_job_in_a_gap_goes_next_if_new_and_otherwise_when_the_gap_expires(app, db):
    all_busy(db, 200)
    delayed = app.dispatch("noop", queue="0100", priority=3, delay=3600)
    worker = SqlWorker(db, ["noop"], queues=None)
    claim(worker, 1)
    until = worker.reply["cursor"]["bookmarks"]["gaps"]["until"]
    assert db.value("SELECT %s::timestamptz <= now() + '2 s'", until)
    new = [app.dispatch("noop", queue=q, priority=p) for q, p in (("0150", 3), ("0020 new", 2))]
    assert claim(worker, 1) + claim(worker, 1) == new

    db.execute("UPDATE queuety.job SET available_at = now() WHERE id = %s", delayed)
    assert claim(worker, 1, gaps_last_until="-infinity") == [delayed]


def test_no_worker_sleeps_on_a_gap(app, db):
    fill(db, range(100), delay=3600)
    worker = SqlWorker(db, ["noop"], queues=None)
    assert claim(worker, 1) == []
    [due] = db.rows("UPDATE queuety.job SET available_at = now() WHERE queue = '0050' RETURNING id")
    assert claim(worker, 1) == []
    assert (worker.reply["wait"], worker.reply["exhausted"]) == (0, False)
    assert claim(worker, 1) == [due.id]


@pytest.mark.parametrize("queues", [None, ["default"]])
def test_dead_entries_under_an_old_snapshot_are_not_read_by_every_claim(db, dsn, queues):
    load(db, 70_000, priority=3)
    load(db, 100)
    worker = SqlWorker(db, ["noop"], queues)
    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute("DELETE FROM queuety.job WHERE priority = 3")
        costs = []
        for _ in range(4):
            cursor = worker.reply["cursor"]
            for note in cursor["bookmarks"].values() if cursor else ():
                note["until"] = "infinity"
            costs.append(cost_of(db, lambda cursor=cursor: worker.exchange(1, cursor=cursor))[0])
    assert len(worker.claims) == 4
    assert costs[-1] < costs[0] / 4


def test_full_budgets_take_few_locks_and_let_the_worker_sleep_until_one_has_room(db):
    db.execute("SELECT queuety_set_budget(1, to_char(n, 'fm0000')) FROM generate_series(1, 310) n")
    fill(db, range(1, 311), jobs_each=2, concurrency_group="g")
    worker = SqlWorker(db, ["noop"], queues=None)
    assert len(claim(worker, 310) + claim(worker, 310, gaps_last_until="-infinity")) == 310
    worker.exchange(1)  # marks it as asleep
    with db.connection.transaction():
        assert worker.exchange(1) == []
        locks = (
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
        )
        assert db.value(locks) < 50
    assert worker.reply["blocked"] and (worker.reply["wait"] or 1) > 0.005

    worker.complete(db.value("SELECT id FROM queuety.job WHERE queue = '0300' AND claim > 0"))
    assert [db.job(id).queue for id in worker.exchange(10)] == ["0300"]


def test_finding_full_budgets_by_their_lists_reads_no_queue_without_a_budget(db):
    db.execute("SELECT queuety_set_budget(1, '0001')")
    db.execute("SET enable_seqscan = off")  # as it is inside a claim
    costs = []
    for queues in (range(200), range(200, 2000)):
        fill(db, queues, delay=3600)
        costs.append(cost_of(db, lambda: db.execute("SELECT queuety.full_queues_to_pass(true)"))[1])
    assert 0 < costs[1] <= costs[0]
