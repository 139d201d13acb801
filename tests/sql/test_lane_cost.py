"""What a claim reads must not grow with tenants that cannot run, or with jobs already done."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.sql.test_claim_plan import cost_of, load
from tests.support.database import SqlWorker
from tests.support.waiting import until

DIRECTORY = ["lane", "arrival", "gate", "reservation", "running_list", "rate_window", "rate_entry"]


@pytest.fixture
def worker(db):
    """One whose session made its plans while every table was known to be empty."""
    worker = SqlWorker(db, ["noop"])
    db.execute("ANALYZE")
    load(db, 2, concurrency_group="first", rate_limit=1, rate_window=1, rate_key="first")
    for _ in range(3):
        worker.complete(*worker.claim(10))
        db.pass_time(2)
    return worker


def load_tenants(db, numbers, option, jobs=1, **item):
    query = """SELECT queuety_dispatch_many(jsonb_agg(%s || jsonb_build_object(%s::text, n::text)))
        FROM generate_series(%s::int, %s) n, generate_series(1, %s)"""
    db.execute(query, Jsonb({"handler": "noop", **item}), option, numbers[0], numbers[-1], jobs)


def settle(worker):
    """Claims until there is nothing more to do at once."""
    while worker.claim(1000) or (worker.reply["wait"] is not None and worker.reply["wait"] < 0.01):
        pass


def buffers_for_ten_jobs(db, worker, **item):
    costs = []
    for _ in range(3):  # the first pays for marking dead entries
        load(db, 10, **item)
        worker.claims.clear()
        costs.append(cost_of(db, lambda: worker.claim(10))[0])
        assert len(worker.claims) == 10
        worker.complete(*worker.claims)
    return min(costs)


@pytest.mark.parametrize(
    "tenants",
    [
        {"option": "concurrency_group", "delay": 3600},
        {"option": "concurrency_group", "concurrency_limit": 1, "jobs": 2},
        {"option": "concurrency_group", "handler": "unknown"},
        {"option": "rate_key", "rate_limit": 1, "rate_window": 7200, "jobs": 2},
        {"option": "concurrency_group", "rate_limit": 1, "rate_window": 7200},
        {"option": "rate_key", "concurrency_group": "g", "concurrency_limit": 1},
    ],
    ids=["delayed", "full", "unserved", "spent", "one spent window", "one full group"],
)
def test_tenants_that_cannot_run_cost_a_claim_nothing(db, worker, tenants):
    costs = []
    for numbers in (range(200), range(200, 2000)):
        load_tenants(db, numbers, priority=1, **tenants)
        for _ in range(2):
            settle(worker)
            db.pass_time(30)
        settle(worker)
        db.execute("UPDATE queuety.gate SET opens_at = now() + '1 h' WHERE isfinite(opens_at)")
        db.execute("VACUUM")  # until then it is bookmarks, which go by time, that pass dead entries
        costs.append(buffers_for_ten_jobs(db, worker))
    assert costs[1] < 1.5 * costs[0]


def test_an_opening_of_a_shared_window_costs_the_same_for_any_number_of_tenants(db, worker):
    costs = []
    for numbers in (range(200), range(200, 2000)):
        load_tenants(db, numbers, "concurrency_group", rate_limit=5, rate_window=60, jobs=2)
        settle(worker)
        db.execute("VACUUM")
        db.pass_time(61)
        worker.claims.clear()
        costs.append(cost_of(db, lambda: [worker.claim(10) for _ in range(3)])[0])
        assert len(worker.claims) == 5
    assert costs[1] < 1.5 * costs[0]


@pytest.mark.parametrize("limit", [{}, {"rate_limit": 1000, "rate_window": 60}], ids=str)
def test_a_claim_reads_only_the_lanes_that_it_serves(db, worker, limit):
    load_tenants(db, range(3000), "concurrency_group", jobs=3, concurrency_limit=1, **limit)
    db.execute("VACUUM ANALYZE")
    for _ in range(4):
        worker.complete(*worker.claim(10))
    assert min(cost_of(db, lambda: worker.claim(10))[1] for _ in range(3)) < 200


def test_other_groups_budgets_cost_nothing(db, worker):
    costs = []
    for count in (500, 5000):
        query = "SELECT queuety_set_budget(10, NULL, n::text) FROM generate_series(1, %s) n"
        db.execute(query, count)
        for _ in range(2):
            settle(worker)
            db.pass_time(2)
        db.execute("VACUUM")
        costs.append(buffers_for_ten_jobs(db, worker, concurrency_group="1"))
    assert costs[1] < 1.2 * costs[0]


@pytest.mark.parametrize(
    "limit",
    [
        {"concurrency_group": "g", "concurrency_limit": 100},
        {"concurrency_group": "g", "rate_limit": 10**6, "rate_window": 60},
        {},
    ],
    ids=["group", "window", "queue budget"],
)
def test_jobs_done_under_an_old_snapshot_cost_nothing(db, dsn, worker, limit):
    db.execute("SELECT queuety_set_budget(100, 'default') WHERE %s", not limit)
    load(db, 12_000, **limit)

    def step():
        reports = [{"id": id, "claim": claim, "outcome": "completed"} for id, claim in running]
        worker.claims.clear()
        assert len(worker.exchange(100, reports=reports, cursor=worker.reply["cursor"])) == 100
        running[:] = worker.claims.items()

    running, costs = [], []
    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for steps in (10, 90):
            for _ in range(steps):
                step()
            costs.append(min(cost_of(db, step)[0] for _ in range(5)))
    assert costs[1] < 1.3 * costs[0]


@pytest.mark.parametrize("queues", [1, 60])
def test_jobs_done_under_an_old_snapshot_cost_nothing_while_budgets_stay_full(db, dsn, queues):
    worker = SqlWorker(db, ["noop"], queues=None)
    for queue in map(str, range(queues)):
        db.execute("SELECT queuety_set_budget(1, %s)", queue)
        load(db, 2, queue=queue)
    while db.count("processing") < queues:
        worker.claim(queues)

    def entries_read():
        query = "SELECT pg_stat_get_xact_tuples_returned('queuety.job_by_worker'::regclass)"
        with db.connection.transaction():
            before = db.value(query)
            assert worker.exchange(1) == []
            return db.value(query) - before

    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        load(db, 2000, queue="busy")
        busy = SqlWorker(db, ["noop"], queues=["busy"])
        while ids := busy.claim(1000):
            busy.complete(*ids)
        until(lambda: entries_read() < 1000)


def test_tenants_leave_nothing_behind(app, db, worker):
    load_tenants(db, range(50), "concurrency_group", jobs=2, concurrency_limit=1)
    load_tenants(db, range(50), "rate_key", jobs=2, rate_limit=3, rate_window=60, rate_cost=2)
    load_tenants(db, range(50), "concurrency_group", delay=3600, priority=1)
    load_tenants(db, range(50), "concurrency_group", queue="unserved")
    running = worker.claim(200)
    db.pass_time(2)
    worker.claim(200)
    worker.complete(*running)
    db.execute("SELECT queuety_cancel(id) FROM queuety.job")
    db.pass_time(61)
    for _ in range(3):
        db.execute("SELECT queuety.maintain()")
    assert [table for table in DIRECTORY if db.rows(f"TABLE queuety.{table}")] == []


def test_a_backlog_of_arrivals_for_the_same_tenants_holds_a_new_one_up_for_one_claim(db, worker):
    for _ in range(4):
        load_tenants(db, range(1000), "concurrency_group", delay=3600)
    newcomer = db.value(
        """SELECT queuety_dispatch('noop', options => '{"concurrency_group": "new"}')"""
    )
    assert worker.claim(10) + worker.claim(10) == [newcomer]
