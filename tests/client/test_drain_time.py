"""drain(advance=...) and drain(timeouts=True)."""

import asyncio
import signal
import threading
import time
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from queuety_pg import InvalidInput, JobTimeout, Snooze, current_job
from queuety_pg.middleware import RateLimited, ThrottlesExceptions, Timeout
from queuety_pg.testing import adrain, drain

HOUR = 3600


@pytest.fixture
def conn(app, dsn):
    with psycopg.connect(dsn) as conn, app.using(conn):
        yield conn
        conn.rollback()


@pytest.fixture(params=["committed", "in a transaction"])
def ran(request, app):
    """The payloads of the jobs of "note", as they run."""
    if request.param != "committed":
        request.getfixturevalue("conn")
    ran = []
    app.register("note", lambda n: ran.append(n))
    return ran


def advance(hours, **options):
    return drain(advance=timedelta(hours=hours), **options)


def test_jobs_run_in_order_of_time_and_calls_add_up(app, ran):
    @app.handler("restless", backoff=[2 * HOUR])
    def restless(payload):
        job = current_job()
        ran.append(round((datetime.now(UTC) - job.created_at) / timedelta(hours=1)))
        if not job.snoozes:
            raise Snooze(2 * HOUR)
        if job.attempt == 1:
            raise KeyError
        app.dispatch("note", 7, delay=2 * HOUR, concurrency_group="tenant", concurrency_limit=1)

    app.dispatch("note", 9, delay=9 * HOUR, concurrency_group="tenant", concurrency_limit=1)
    app.dispatch("note", 6, run_at=datetime.now(UTC) + timedelta(hours=6))
    app.dispatch("note", 4, delay=4 * HOUR, after=app.dispatch("note", 2, delay=2 * HOUR))
    app.dispatch("restless", delay=HOUR)
    advance(6.5, raise_errors=False)
    assert ran == [1, 2, 3, 4, 5, 6]
    assert [job.payload for job in drain(advance=HOUR / 2)] == [7]
    assert advance(1.9) == []
    assert [job.payload for job in advance(0.1)] == [9]


def test_a_replaced_job_counts_from_its_replacement(app, ran):
    def debounce(hours):
        app.dispatch("note", "quiet", unique_key="k", replace=True, delay=hours * HOUR)

    app.register("debounce", debounce)
    debounce(9)
    app.dispatch("debounce", 2, delay=HOUR)
    app.dispatch("debounce", 2, delay=2 * HOUR)
    for hours in (3.5, 4.5):
        app.dispatch("note", hours, delay=hours * HOUR)
    advance(5)
    assert ran == [3.5, "quiet", 4.5]


@pytest.mark.parametrize(
    "limit", [{"rate_limit": (2, HOUR)}, {"middleware": [RateLimited(2, HOUR)]}], ids=list
)
def test_rate_windows_open(app, ran, limit):
    app.register("limited", lambda n: ran.append(n), **limit)
    app.batch([("limited", n) for n in range(7)])
    app.dispatch("note", "between", delay=1.5 * HOUR)
    advance(0.9)
    assert ran == [0, 1]
    advance(1.2)
    assert ran.index("between") == 4 and len(ran) == 7


def test_a_throttle_lifts(app, ran):
    app.register("flaky", lambda n: 1 / n, middleware=[ThrottlesExceptions(1, 60)], max_attempts=1)
    app.batch([("flaky", 0), ("flaky", 1)])
    assert [job.status for job in advance(0.9, raise_errors=False)] == ["buried", "pending"]
    assert [job.status for job in advance(0.2)] == ["completed"]


def test_jobs_expire_in_their_turn(app, ran):
    app.register("limited", lambda n: ran.append(n), rate_limit=(1, 2 * HOUR))
    for name, hours in (("first", 1), ("too late", 1), ("in time", 3)):
        app.dispatch("limited", name, expires_in=hours * HOUR)
    app.dispatch("note", "delayed", delay=3 * HOUR, expires_in=600)
    unserved = app.prepare("unserved", expires_in=1.5 * HOUR)
    app.create_batch([unserved]).finally_(app.prepare("note", "ended", delay=HOUR)).dispatch()
    app.dispatch("unserved", expires_in=5 * HOUR)
    app.register("count", lambda payload: app.stats()["cancelled"])
    app.dispatch("count", delay=4 * HOUR)
    assert advance(4.5)[-1].result == 2
    assert ran == ["first", "in time", "ended", "delayed"]
    app.dispatch("count", delay=HOUR)
    assert advance(1)[-1].result == 3


def test_a_drain_cancels_every_job_that_has_expired(app, db):
    app.batch([app.prepare("unserved", expires_in=HOUR)] * 2100)
    assert advance(2) == []
    assert db.count("cancelled") == 2100


def test_an_error_stops_time_where_it_was(app, ran):
    app.register("fail", lambda payload: 1 / 0, max_attempts=1)
    app.dispatch("fail", delay=HOUR)
    app.dispatch("note", 2, delay=2 * HOUR)
    with pytest.raises(ZeroDivisionError):
        advance(5)
    assert (advance(0.9), len(advance(0.2))) == ([], 1)


def test_steps_do_not_write_the_jobs_that_wait(app, conn):
    app.register("noop", lambda payload: None)
    app.batch(
        [
            app.prepare("noop", delay=n * HOUR, expires_in=HOUR, unique_key=f"{n}")
            for n in range(1, 301)
        ]
    )
    assert len(advance(30)) == 30
    [updates] = conn.execute(
        "SELECT pg_stat_get_xact_tuples_updated('queuety.job'::regclass)"
    ).fetchone()
    assert updates <= 300 + 2 * 30


def test_schedules_do_not_tick(app):
    app.register("noop", lambda payload: None)
    app.add_schedule("hourly", "noop", every=HOUR)
    before = app.schedules()
    assert (advance(48), app.schedules()) == ([], before)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"advance": -1}, "advance must be seconds or a timedelta"),
        ({"advance": True}, "advance must be seconds or a timedelta"),
        ({"advance": 1, "delayed": True}, "pass one of them"),
        ({"timeouts": 5}, "timeouts must be True or False"),
    ],
)
def test_bad_options_are_refused(app, options, words):
    with pytest.raises(InvalidInput, match=words):
        drain(**options)


def sleep(payload):
    time.sleep(600)


def spin(payload):
    while True:
        pass


async def wait(payload):
    await asyncio.Event().wait()


async def block_the_loop(payload):
    while True:
        pass


async def pass_on(job, next):
    return await next(job)


def adrain_to_the_end(**options):
    return asyncio.run(adrain(**options))


@pytest.mark.parametrize("drain", [drain, adrain_to_the_end])
def test_timeouts_stop_every_kind_of_handler(app, db, drain):
    once = {"max_attempts": 1}
    for handler in (sleep, wait, block_the_loop):
        app.register(handler.__name__, handler, timeout=0.1, **once)
    app.register("spin", spin, timeout=0.1, max_attempts=2, backoff=0)
    app.register("wrapped spin", spin, middleware=[pass_on, Timeout(0.1)], **once)
    app.register("wrapped wait", wait, middleware=[Timeout(0.1)], **once)
    app.register("quick", lambda payload: "done")
    app.batch(["spin", "sleep", "wait", "block_the_loop", "wrapped spin", "wrapped wait", "quick"])
    *stopped, quick = drain(timeouts=True, raise_errors=False)
    assert {(job.status, job.last_error) for job in stopped} == {
        ("buried", "JobTimeout: the job ran past its limit of 0.1 s")
    }
    assert ([job.attempts for job in stopped], quick.result) == ([2, 1, 1, 1, 1, 1], "done")
    assert (
        "time.sleep(600)" in db.value("SELECT queuety.last_failure(%s)", stopped[1].id)["traceback"]
    )
    assert signal.getsignal(signal.SIGURG) is signal.SIG_DFL


def test_a_timeout_is_raised_and_only_on_request(app):
    @app.handler("slow", timeout=0.01, middleware=[Timeout(0.01)], max_attempts=1)
    def slow(seconds):
        time.sleep(seconds)
        return threading.get_ident()

    app.dispatch("slow", 0.05)
    assert drain()[0].result == threading.get_ident()
    job_id = app.dispatch("slow", 600)
    with pytest.raises(JobTimeout):
        drain(timeouts=True)
    assert app.get(job_id).status == "buried"


@pytest.mark.parametrize("drain", [drain, adrain_to_the_end])
def test_a_timeout_leaves_the_tests_transaction_usable(app, conn, drain):
    limits = {"timeout": 0.2, "max_attempts": 1}

    @app.handler("query", **limits)
    def query(sql):
        with current_job().transaction() as own:
            own.execute("INSERT INTO note VALUES ('undone')")
            while True:
                own.execute(sql) if sql else time.sleep(600)

    @app.handler("async_query", **limits)
    async def async_query(payload):
        async with current_job().transaction() as own:
            await own.execute("INSERT INTO note VALUES ('undone')")
            await own.execute("SELECT pg_sleep(600)")

    @app.handler("poll", **limits)
    def poll(is_direct):
        while True:
            conn.execute("SELECT pg_sleep(0.05)") if is_direct else app.get(current_job().id)

    conn.execute("CREATE TABLE note AS SELECT 'kept' AS text")
    app.batch([("query", sql) for sql in ("SELECT pg_sleep(600)", "SELECT 1", "")])
    app.batch(["async_query", ("poll", True), ("poll", False)])
    jobs = drain(timeouts=True, raise_errors=False)
    assert [job.last_error.partition(":")[0] for job in jobs] == ["JobTimeout"] * 6
    assert conn.execute("TABLE note").fetchall() == [("kept",)]


def test_a_timeout_cancels_the_query_of_a_connection_without_a_transaction(app, dsn):
    with psycopg.connect(dsn, autocommit=True) as conn, app.using(conn):
        app.register("query", conn.execute, timeout=0.1, max_attempts=1)
        app.dispatch("query", "SELECT pg_sleep(600)")
        assert [job.status for job in drain(timeouts=True, raise_errors=False)] == ["buried"]
