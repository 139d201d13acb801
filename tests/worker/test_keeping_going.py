"""No single job, lock or slow moment stops a worker, and none makes it run a job twice at once."""

import signal
from contextlib import closing

import psycopg
from psycopg.types.json import Jsonb

from queuety_pg import Queuety
from tests.support.database import SqlWorker
from tests.support.proxy import Proxy
from tests.support.server import private_server
from tests.support.standby import Standby
from tests.support.waiting import PATIENCE, until

BACKENDS = """SELECT array_agg(pid ORDER BY pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'queuety-pg %'"""


def test_suspects_run_in_a_process_of_their_own_while_other_jobs_go_on(
    app, db, start_worker, journal
):
    one_try = {"max_attempts": 1, "queue": "doomed"}
    innocent = app.dispatch("gated", {"gate": "suspect"}, **one_try)
    poison = app.dispatch("poison", **one_try)
    dead = SqlWorker(db, ["gated", "poison"], ["doomed"])
    dead.claim(2)
    long = app.dispatch("gated")
    worker = start_worker("stubborn", "--queue", "default,doomed")
    [main] = journal.wait_for("started", id=long)
    dead.go_silent()

    [apart] = journal.wait_for("started", id=innocent)
    assert apart.pid != main.pid
    app.wait(app.dispatch("noop"), PATIENCE)
    journal.open_gate("suspect")
    assert db.wait_for(innocent).attempts == db.wait_for(poison, "buried").attempts == 1
    worker.wait_for_log(f"ERROR job {poison} (poison) is buried: WorkerLost")
    assert len(journal.entries("poison")) == 1
    journal.open_gate("main")
    assert db.wait_for(long).attempts == 1


def test_jobs_that_an_open_transaction_is_cancelling_keep_no_slot(app, db, start_worker, journal):
    batch = app.create_batch(["gated"] * 2).dispatch()
    start_worker("basic", "--concurrency", 2)
    journal.wait_for("started", 2)
    with psycopg.connect(db.dsn) as user:
        user.execute("SELECT queuety_cancel_batch(%s)", [batch])
        journal.open_gate("main")
        app.wait(app.dispatch("noop"), PATIENCE)
    until(lambda: app.get_batch(batch).cancelled == 2)


def test_a_locked_table_costs_no_connection_and_no_lease(app, db, start_worker, journal):
    job_id = app.dispatch("gated")
    worker = start_worker("basic", "--stale-timeout", 4, "--poll-interval", 0.2)
    journal.wait_for("started")
    app.close()
    db.wait_until_listening()
    before = db.value(BACKENDS)
    with psycopg.connect(db.dsn) as user:
        user.execute("LOCK queuety.job")
        locked_at = db.value("SELECT now()")
        worker.wait_for_log("worker: the database could not finish the call")
        # By now a worker that hung up on the lock would have left a backend waiting for it.
        renewed = "SELECT seen_at > %s::timestamptz + interval '5.5 s' FROM queuety.worker"
        until(lambda: db.value(renewed, locked_at))
        assert len(db.value(BACKENDS)) == len(before) == 3
    journal.open_gate("main")
    assert db.wait_for(job_id).attempts == 1


def test_a_worker_starts_and_ticks_beside_thousands_of_schedules(app, db, flush):
    add = "SELECT queuety_add_schedule(n::text, %s, every => '1 s') FROM generate_series(1, 3000) n"
    db.execute(add, Jsonb({"handler": "unserved"}))
    db.execute("UPDATE queuety.schedule SET next_at = now()")
    job_id = app.dispatch("noop")
    flush("basic")
    assert db.job(job_id).status == "completed"
    assert db.value("SELECT count(*) FROM queuety.schedule WHERE last_job_id IS NULL") == 0


def test_a_schedule_that_another_worker_could_not_read_runs_again(app, db, flush):
    for name in ("added again", "left"):
        app.add_schedule(name, "noop", cron="* * * * * *", timezone="America/New_York")
    db.execute("SELECT queuety_add_schedule('macro', %s, '@daily')", Jsonb({"handler": "noop"}))
    db.execute("""SELECT queuety.advance_schedule(due, error => 'unknown timezone')
        FROM jsonb_array_elements(queuety.due_schedules() -> 'due') due
        WHERE due ->> 'name' <> 'macro'""")
    app.add_schedule("added again", "noop", cron="* * * * * *", timezone="America/New_York")
    assert [each.last_error for each in app.schedules()] == [None, "unknown timezone", None]

    flush("basic")
    assert all(each.next_at and not each.last_error for each in app.schedules())
    assert app.schedules()[2].next_at.timestamp() % 86400 == 0


def test_a_worker_of_another_release_leaves_nothing_in_force(app, db, start_worker):
    """Its schedule is named in the log, and the settings of the live worker return."""
    priority = "SELECT priority FROM queuety.handler WHERE name = 'send_email'"
    worker = start_worker("basic", "--stale-timeout", 4, "--poll-interval", 0.2)
    db.wait_until_asleep()
    other = db.value("SELECT queuety.begin_publication('1 hour')")
    schedule = {"job": {"handler": "x"}, "every": 3600, "timezone": "UTC", "overlap": "allow"}
    for kind, declared in ("handler", {"send_email": {}}), ("schedule", {"old": schedule}):
        db.execute("SELECT queuety.declare(%s, %s, %s)", other, kind, Jsonb(declared))
    until(lambda: db.value(priority) == 0)

    db.execute("UPDATE queuety.publisher SET lease = '1 ms' WHERE id = %s", other)
    until(lambda: db.value(priority) == 2)
    worker.wait_for_log("schedule old still ticks")
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0 and db.value("SELECT queuety.live_publishers()") == []


def test_after_a_failover_a_worker_stops_what_the_database_does_not_know_it_holds(
    start_worker, journal
):
    with (
        private_server() as primary,
        closing(Proxy(primary.dsn)) as proxy,
        Queuety(proxy.dsn) as app,
    ):
        app.migrate()
        app.pause("default")
        unclaimed = app.dispatch("hang", "python_loop", max_attempts=1)
        start_worker("stubborn", "--poll-interval", 0.2, QUEUETY_DSN=proxy.dsn)
        with psycopg.connect(primary.dsn, autocommit=True) as connection:
            until(lambda: connection.execute("TABLE queuety.worker").fetchall())

        with Standby(primary) as standby:
            standby.wait_until_caught_up()
            standby.disconnect()
            app.resume("default")
            [first] = journal.wait_for("started", id=unclaimed)
            standby.promote()
            proxy.redirect(standby.dsn)
            with Queuety(standby.dsn) as promoted:
                promoted.resume("default")
                # The second run could not take the job's lock file if the first were still running.
                _, second = journal.wait_for("started", 2, id=unclaimed)
                assert second.pid == first.pid and promoted.get(unclaimed).last_error is None


def test_a_job_that_is_claimed_anew_waits_for_its_earlier_attempt(app, db, start_worker, journal):
    """A pooler can hide a failover, so that the worker sees no outage."""
    job_id = app.dispatch("hang", "python_loop", max_attempts=1)
    start_worker("stubborn", "--poll-interval", 600)
    journal.wait_for("started")
    db.wait_until_asleep()
    db.execute("""UPDATE queuety.job SET claim = NULL, worker_id = NULL, attempts = 0;
        NOTIFY queuety_jobs""")
    journal.wait_for("started", 2)
    assert (db.job(job_id).status, db.job(job_id).last_error) == ("processing", None)
