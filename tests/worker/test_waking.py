"""An idle worker starts a job without waiting for its poll, which here would outlast the test."""

import psycopg
import pytest

from tests.support.database import SqlWorker

NO_POLLING = {"QUEUETY_POLL_INTERVAL": 600}


def test_every_route_to_being_claimable_wakes_the_worker(app, db, dsn, start_worker):
    other = SqlWorker(db, ["noop", "elsewhere"], ["default", "other"])
    group = {"concurrency_group": "g", "concurrency_limit": 1}
    parent, slot_holder, abandoned, buried = other_jobs = [
        app.dispatch("elsewhere"),
        app.dispatch("elsewhere", **group),
        app.dispatch("noop"),
        app.dispatch("noop", max_attempts=1),
    ]
    assert other.claim(4) == other_jobs
    other.fail(buried)
    start_worker("basic", "--queue", "default,paused,budgeted", **NO_POLLING)

    def check(job_id, action=None):
        db.wait_until_asleep()
        if action:
            assert db.job(job_id).status != "completed"
            action()
        db.wait_for(job_id)
        db.wait_until_asleep()

    db.wait_until_asleep()
    check(app.dispatch("noop"))
    check(app.dispatch("noop", delay=0.5))
    check(app.dispatch("fail", {"times": 1}, backoff=[0.5]))
    check(app.batch([{"handler": "noop", "rate_limit": (1, 0.5)}] * 2)[1])
    check(buried, lambda: app.retry(buried))
    app.pause("paused")
    check(app.dispatch("noop", queue="paused"), lambda: app.resume("paused"))
    check(app.dispatch("noop", after=parent), lambda: other.complete(parent))
    check(app.dispatch("noop", **group), lambda: other.complete(slot_holder))
    check(abandoned, lambda: (other.go_silent(), app.recover()))
    with psycopg.connect(dsn) as conn:
        conn.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        job_id = app.dispatch("noop", conn=conn)
    check(job_id)


def test_a_transaction_that_began_while_the_worker_was_busy_still_wakes_it(
    app, db, dsn, start_worker, journal
):
    app.batch(["gated"] * 2)
    start_worker("basic", "--concurrency", 2, **NO_POLLING)
    journal.wait_for("started", 2)
    with psycopg.connect(dsn) as late, psycopg.connect(dsn) as eager:
        eager.execute("SET CONSTRAINTS ALL IMMEDIATE")
        ids = [app.dispatch("noop", conn=conn) for conn in (eager, late)]
        journal.open_gate("main")
        db.wait_until_asleep()
        eager.commit()
        db.wait_for(ids[0])
        db.wait_until_asleep()
    db.wait_for(ids[1])


def test_a_dispatch_notifies_only_a_queue_whose_worker_sleeps(app, db, dsn):
    worker = SqlWorker(db, ["h"])
    with psycopg.connect(dsn, autocommit=True) as listener:
        listener.execute("LISTEN queuety_jobs")
        app.dispatch("h")
        app.dispatch("h")
        assert len(worker.claim(2)) == 2
        app.dispatch("h")  # it is busy
        assert len(worker.claim(2)) == 1
        app.dispatch("h", queue="other")
        app.batch(["h"] * 100)
        db.execute("NOTIFY queuety_jobs, 'end'")
        assert [note.payload for note in listener.notifies(stop_after=2)] == ["default", "end"]


@pytest.mark.parametrize(
    ("queue", "neighbour"),
    [("q" * 199 + "a", "q" * 199 + "b"), ('l\'été "à" 東京; --%s\\', "l'été")],
    ids=["long", "quoted"],
)
def test_odd_queue_names_wake_the_right_worker(app, db, start_worker, journal, queue, neighbour):
    workers = [start_worker("basic", "--queue", name, **NO_POLLING) for name in (queue, neighbour)]
    db.wait_until_asleep(workers=2)
    for name, worker in zip((queue, neighbour), workers, strict=True):
        app.dispatch("echo", queue=name)
        [run] = journal.wait_for("ran", queue=name)
        assert [run.pid] == [child.pid for child in worker.children()]


def test_the_listener_keeps_reading_while_every_slot_is_busy(app, db, start_worker, journal):
    running = app.dispatch("gated")
    start_worker("basic", "--concurrency", 1, **NO_POLLING)
    journal.wait_for("started")
    db.wait_until_listening()
    db.execute(
        "SELECT pg_notify('queuety_jobs', repeat('x', 7000) || n) FROM generate_series(1, 5000) n"
    )
    app.cancel(running)  # the worker hears of it only behind those 35 MB
    db.wait_for(running, "cancelled")
