"""Order keys with real workers, and with drain()."""

import psycopg

from queuety_pg import Queuety
from queuety_pg.testing import drain
from tests.support.database import SqlWorker
from tests.support.waiting import until

# More than one step places, and none of them can run.
IDLE_KEYS = [{"handler": "echo", "order_key": f"idle {n}", "delay": 3600} for n in range(2100)]


def test_flush_runs_every_line_to_its_end_on_two_processes(app, db, flush):
    app.batch(IDLE_KEYS)
    app.batch([{"handler": "noop", "order_key": str(n % 150)} for n in range(1500)])
    app.batch([{"handler": "noop", "order_key": "long"}] * 30)
    flush("basic", "--workers", 2)
    assert db.count("completed") == 1530
    assert not db.value("""
        SELECT bool_or(started_at < previous_end) FROM (
            SELECT started_at, lag(finished_at) OVER line AS previous_end FROM queuety.history
            WINDOW line AS (PARTITION BY options -> 'order_key' ORDER BY id)) job""")


def test_drain_reaches_a_line_behind_many_that_cannot_run(dsn):
    with Queuety(dsn) as app:
        app.register("echo", lambda payload: payload)
        app.batch(IDLE_KEYS)
        ids = app.batch([{"handler": "echo", "order_key": "k"}] * 3)
        assert [job.id for job in drain(app)] == ids


def test_every_way_for_a_line_to_move_wakes_the_worker(app, db, dsn, start_worker):
    other = SqlWorker(db, ["elsewhere"], ["other"])
    start_worker("basic", "--queue", "default", QUEUETY_POLL_INTERVAL=600)

    def complete_in_transaction(job_id):
        db.execute("SELECT queuety.complete(%s, %s)", job_id, other.claims[job_id])

    def bury_and_purge(job_id):
        other.report(job_id, "buried", error={})
        db.execute("SELECT queuety_purge('0', 'buried')")

    def complete_while_the_next_is_locked(job_id):
        with psycopg.connect(dsn) as user:
            user.execute("SELECT queuety_cancel(%s)", [job_id + 1])
            other.complete(job_id)
            user.rollback()

    db.wait_until_asleep()
    db.wait_for(app.dispatch("noop", order_key="k"))
    for end in (
        other.complete,
        complete_in_transaction,
        bury_and_purge,
        complete_while_the_next_is_locked,
    ):
        first = app.dispatch("elsewhere", queue="other", order_key="k")
        second = app.dispatch("noop", order_key="k")
        assert until(other.claim) == [first]
        db.wait_until_asleep()
        end(first)
        db.wait_for(second)


def test_once_gets_past_a_large_dispatch_of_delayed_jobs(app, db, start_worker):
    app.batch([{"handler": "echo", "order_key": str(n), "delay": 3600} for n in range(2500)])
    due = app.dispatch("echo", order_key="last")
    assert "due" in db.value("SELECT queuety.overview()")["queues"][0]["estimated"]
    assert start_worker("basic", "--once").wait() == 0
    assert db.job(due).status == "completed"
