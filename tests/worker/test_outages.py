"""The database goes away, goes silent or turns read-only, and workers carry on."""

import time
import traceback
from contextlib import closing
from urllib.parse import quote

import psycopg
import pytest

from queuety_pg import DatabaseUnavailable, Queuety, QueuetyError
from queuety_pg.database import queries
from tests.support.proxy import Proxy
from tests.support.server import private_server
from tests.support.waiting import PATIENCE, until

NO_POLLING = ["--poll-interval", 600]
TERMINATE = """SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE %s"""


@pytest.fixture
def proxy(dsn):
    with closing(Proxy(dsn)) as proxy:
        yield proxy


def test_a_job_that_ends_during_a_long_outage_is_reported_afterwards(start_worker, journal):
    with (
        private_server() as server,
        Queuety(server.dsn) as app,
    ):
        app.migrate()
        job_id = app.dispatch("gated")
        workers = [
            start_worker("basic", "--stale-timeout", 2, QUEUETY_DSN=server.dsn) for _ in "ab"
        ]
        until(lambda: len(app.internals.connector.run(queries.overview())["workers"]) == 2)
        journal.wait_for("started")

        server.stop("immediate")
        journal.open_gate("main")
        [ended] = journal.wait_for("ended")
        with pytest.raises(DatabaseUnavailable):
            app.dispatch("noop")
        until(lambda: time.monotonic() > ended.at + 3)  # the outage outlasts the lease
        server.start()

        app.wait(job_id, PATIENCE)
        app.wait(app.dispatch("noop"), PATIENCE)
        assert app.get(job_id).attempts == len(journal.entries("started")) == 1
        password = psycopg.conninfo.conninfo_to_dict(server.dsn)["password"]
        for worker in workers:
            worker.wait_for_log("supervisor: reconnected after")
            worker.stop()
            assert len(worker.log.splitlines()) < 12 and password not in worker.log


def test_calls_that_time_out_on_a_lock_are_not_called_an_outage(app, db, dsn, start_worker):
    worker = start_worker("basic", "--poll-interval", 0.1, PGOPTIONS="-c lock_timeout=50")
    db.wait_until_asleep()
    with psycopg.connect(dsn) as obstacle:
        obstacle.execute("LOCK queuety.job")
        worker.wait_for_log("worker: the database could not finish the call: canceling statement")
    db.wait_for(app.dispatch("noop"))
    assert "unavailable" not in worker.log and "reconnected" not in worker.log


def test_terminated_backends_are_replaced(app, db, start_worker):
    start_worker("basic", *NO_POLLING)
    for application in ("queuety-pg listener", "queuety-pg%"):
        db.wait_until_asleep()
        assert db.value(TERMINATE, application) > 0
        db.wait_for(db.value("SELECT queuety_dispatch('noop')"))
        db.wait_for(app.dispatch("noop"))


@pytest.mark.parametrize("application", ["queuety-pg listener", "queuety-pg"])
def test_a_connection_that_goes_silent_is_noticed(app, db, start_worker, proxy, application):
    worker = start_worker("basic", *NO_POLLING, "--stale-timeout", 6, QUEUETY_DSN=proxy.dsn)
    db.wait_until_asleep()
    proxy.silence(application)
    db.wait_for(app.dispatch("noop"))
    worker.wait_for_log("listener: reconnected")
    assert "lease" not in worker.log


def test_jobs_whose_claim_was_lost_on_the_way_still_run(app, db, start_worker, journal, proxy):
    ids = app.batch([{"handler": "echo", "payload": "a marked job", "max_attempts": 1}] * 3)
    proxy.cut_at("a marked job")
    start_worker("basic", *NO_POLLING, "--stale-timeout", 600, QUEUETY_DSN=proxy.dsn)
    assert [db.wait_for(id).attempts for id in ids] == [1, 1, 1]
    assert proxy.has_cut.is_set() and len(journal.entries("ran")) == 3
    assert db.value("SELECT last_value FROM queuety.claim_token") > 1


def test_connections_that_are_read_only_are_dropped(start_worker):
    """After a failover, old connections lead to a standby and new ones to the primary."""
    with private_server() as server:
        admin = psycopg.connect(server.dsn, autocommit=True)

        def set_read_only(value):
            admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            admin.execute("SELECT pg_reload_conf()")
            until(lambda: admin.execute("SHOW transaction_read_only").fetchone() == (value,))

        def backends():
            query = "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'queuety-pg%'"
            return set(admin.execute(query))

        with admin, Queuety(server.dsn) as app:
            app.migrate()
            flags = ["--poll-interval", 0.2, "--stale-timeout", 3]
            worker = start_worker("basic", *flags, QUEUETY_DSN=server.dsn)
            app.wait(app.dispatch("noop"), PATIENCE)
            late = app.dispatch("noop", delay=1)
            before = backends()

            set_read_only("on")
            with pytest.raises(DatabaseUnavailable, match="read-only"):
                app.dispatch("noop")
            until(lambda: not before & backends())
            set_read_only("off")
            app.wait(late, PATIENCE)
            app.wait(app.dispatch("noop"), PATIENCE)
            assert "read-only" in worker.log


@pytest.mark.parametrize(
    "pattern",
    [
        "postgresql://nobody:hunter2@{address}/db",
        "postgresql://nobody:x@hunter2@{address}/db",
        "postgresql://nobody:hunter2/x@{address}/db",
        "postgresql://nobody:hunter2%zz@{address}/db",
        "mysql://nobody:hunter2@{address}/db",
        "host={host} port={port} password=x hunter2",
    ],
)
def test_no_error_shows_the_password(db, command, pattern):
    host, port = db.connection.info.host, db.connection.info.port
    dsn = pattern.format(host=host, port=port, address=f"{quote(host, safe='')}:{port}")
    with pytest.raises(QueuetyError) as raised:
        Queuety(dsn).dispatch("h")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    for name in ("migrate", "doctor"):
        assert "hunter2" not in command(name, "--dsn", dsn, status=1)
