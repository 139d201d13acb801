"""Rate windows, concurrency groups and cost budgets, a claim at a time."""

import psycopg
import pytest

from tests.support.database import Database, SqlWorker

GROUP = {"concurrency_group": "g", "concurrency_limit": 1}
RATE = {"rate_limit": (1, 60)}


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h", "other"], queues=None)


def jobs(app, count, **options):
    return app.batch([{"handler": "h", **options}] * count)


def test_the_window_slides(app, db, worker):
    ids = jobs(app, 10, rate_limit=(3, 60))
    assert worker.claim(1) == ids[:1]
    db.pass_time(40)
    assert worker.claim(10) == ids[1:3]
    db.pass_time(21)
    assert worker.claim(10) == ids[3:4]
    assert {job.attempts for job in map(app.get, ids[4:])} == {0}


def test_a_handler_has_one_window_and_a_key_names_one_to_share(app, db, worker):
    for handler in ("h", "other"):
        for queue in "ab":
            app.dispatch(handler, "own", queue=queue, **RATE)
        app.dispatch(handler, "shared", rate_key="api", **RATE)
    assert sorted(db.job(id).payload for id in worker.claim(10)) == ["own", "own", "shared"]


def test_a_group_spans_queues_and_handlers_and_its_limit_needs_it(app, worker):
    app.dispatch("h", queue="a", **GROUP)
    app.dispatch("other", queue="b", **GROUP)
    [running] = worker.claim(10)
    ungrouped = jobs(app, 3, concurrency_limit=1)
    assert worker.claim(10) == ungrouped
    worker.complete(running)
    assert len(worker.claim(10)) == 1


def test_jobs_that_disagree_are_each_admitted_by_their_own_limit(app, worker):
    for narrow, wide in ((GROUP, {"concurrency_limit": 3}), (RATE, {"rate_limit": (3, 60)})):
        first, _ = jobs(app, 2, **narrow)
        assert worker.claim(10) == [first]
        lenient = jobs(app, 5, **narrow | wide)
        assert worker.claim(10) == lenient[:2]


@pytest.mark.parametrize("owner", ["queue", "group"])
def test_cheap_jobs_cannot_starve_a_dear_one(app, worker, owner):
    app.set_budget(4, **{owner: "b"})
    place = {"queue" if owner == "queue" else "concurrency_group": "b"}
    cheap = jobs(app, 3, **place)
    [dear] = jobs(app, 1, cost_units=9, **place)
    later = jobs(app, 9, cost_units=2, **place)
    assert worker.claim(10) == cheap
    worker.complete(*cheap[:2])
    assert worker.claim(10) == []
    worker.complete(cheap[2])
    assert worker.claim(10) == [dear]  # dearer than the budget, so alone
    worker.complete(dear)
    assert worker.claim(10) == later[:2]


def test_a_dear_job_keeps_its_place_against_another_lane(app, db, worker):
    app.set_budget(2, group="b")
    running = jobs(app, 2, concurrency_group="b")
    assert worker.claim(10) == running
    dear = app.dispatch("other", concurrency_group="b", cost_units=2)
    assert worker.claim(10) == []
    db.keep_waits_short()
    jobs(app, 5, concurrency_group="b")
    worker.complete(running[0])
    assert worker.claim(10) == []
    db.keep_waits_short()
    worker.complete(running[1])
    assert worker.claim(10) == [dear]


def test_limits_are_taken_together_or_not_at_all(app, db, worker):
    first, second, _ = jobs(app, 3, rate_limit=(2, 60), **GROUP)
    assert worker.claim(10) + worker.claim(10) + worker.claim(10) == [first]
    worker.complete(first)
    assert worker.claim(10) == [second]
    worker.complete(second)
    free = app.dispatch("other", **GROUP)
    assert worker.claim(10) == [free]


@pytest.mark.parametrize("limit", [GROUP, RATE, {"queue": "budgeted"}], ids=str)
def test_of_two_claims_at_once_one_gets_the_only_place(app, db, dsn, worker, limit):
    app.set_budget(1, queue="budgeted")
    jobs(app, 2, **limit)
    rival = SqlWorker(Database(dsn), ["h"], queues=None)
    with rival.db.connection, db.connection.transaction():
        assert len(worker.claim(1)) == 1
        assert rival.claim(1) == []
        with psycopg.connect(dsn, options="-c lock_timeout=1") as conn:
            app.dispatch("h", conn=conn, **limit)  # a dispatch waits on no limit
    assert worker.claim(1) == []


def test_a_dead_holders_slot_comes_back_with_its_job(app, db, worker):
    first, _ = jobs(app, 2, **GROUP)
    worker.claim(10)
    heir = SqlWorker(db, ["h"])
    assert heir.claim(10) == []
    worker.go_silent()
    assert app.recover() == 1
    assert heir.claim(10) == [first]


def test_state_for_idle_keys_is_cleaned_up(app, db, worker):
    for key, window in (("idle", 60), ("recent", 600)):
        jobs(app, 2, rate_key=key, rate_limit=(5, window))
    worker.complete(*worker.claim(10))
    db.pass_time(61)
    db.execute("SELECT queuety.maintain()")
    assert db.rows("SELECT key FROM queuety.rate_window") == [("key recent",)]
    assert db.value("SELECT sum(units) FROM queuety.rate_entry") == 2
