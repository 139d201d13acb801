"""drain() inside a test's own transaction: nothing escapes it, and nothing spoils it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy import orm

from queuety_pg import InvalidInput, QueuetyError, current_job
from queuety_pg.middleware import RateLimited, ThrottlesExceptions, UniqueJob, WithoutOverlapping
from queuety_pg.testing import adrain, drain
from tests.support.callers import CALLERS, Rollback, SyncCaller, sqlalchemy_url

NOT_PSYCOPG = ("psycopg2", "asyncpg", "async_scoped_session")


@pytest.fixture
def conn(app, dsn, untouched):
    with psycopg.connect(dsn) as conn, app.using(conn):
        yield conn
        conn.rollback()


def notes(conn):
    return [text for (text,) in conn.execute("SELECT text FROM note ORDER BY text")]


def add_handlers(app):
    layers = [RateLimited(9, 60), ThrottlesExceptions(), UniqueJob(), WithoutOverlapping("key")]

    @app.handler("reads", middleware=layers)
    def reads(payload):
        with ThreadPoolExecutor() as pool:  # its thread does not share the test's context
            child = pool.submit(app.dispatch, "async_reads").result()
        with pytest.raises(InvalidInput):  # the database refuses this
            app.dispatch("reads", after=987654)
        return app.get(child).status

    @app.handler("async_reads", middleware=layers)
    async def async_reads(payload):
        jobs = await asyncio.gather(*[app.aget(current_job().id) for _ in range(3)])
        return jobs[2].status

    @app.handler("writes")
    def writes(payload):
        with current_job().transaction() as conn:
            conn.execute("INSERT INTO note VALUES ('sync')")
            app.dispatch("async_writes")
        return "written"

    @app.handler("async_writes")
    async def async_writes(payload):
        async with current_job().transaction() as conn:
            await conn.execute("INSERT INTO note VALUES ('async')")
            cursor = await conn.execute("SELECT count(*) FROM note")
            return await cursor.fetchone()


@pytest.mark.usefixtures("untouched")
@pytest.mark.parametrize("library", CALLERS)
def test_jobs_run_in_the_transaction_of_each_library(app, dsn, library):
    add_handlers(app)

    async def results(caller):
        if isinstance(caller, SyncCaller):
            jobs = await caller.call(drain, "__call__", raise_errors=False)
        else:
            jobs = await adrain(raise_errors=False)
        return [job.result for job in jobs]

    async def check(caller):
        await caller.call(app, "dispatch", "reads")
        assert await results(caller) == ["pending", "processing"]
        await caller.call(app, "dispatch", "writes")
        if any(name in library for name in NOT_PSYCOPG):
            with pytest.raises(QueuetyError, match="connect this test with psycopg"):
                await results(caller)
        else:
            assert await results(caller) == ["written", [2]]

    async def main():
        async with CALLERS[library](dsn) as caller:
            with app.using(caller.conn), suppress(Rollback):
                async with caller.transaction():
                    await check(caller)
                    raise Rollback

    asyncio.run(main())


def test_a_transaction_that_is_rolled_back_undoes_only_its_own_writes(app, conn):
    @app.handler("write", max_attempts=1)
    def write(text):
        app.dispatch("before", text)
        with current_job().transaction() as own:
            app.dispatch("inside", text)
            with own.transaction():
                own.execute("INSERT INTO note VALUES (%s)", [text])
            with pytest.raises(psycopg.ProgrammingError, match="cannot be called"):
                own.commit()
            if text == "undone":
                raise psycopg.Rollback

    conn.execute("INSERT INTO note VALUES ('taken')")
    app.batch([("write", text) for text in ("taken", "undone", "kept")])
    assert [job.status for job in drain(raise_errors=False)] == ["buried", *["completed"] * 2]
    assert notes(conn) == ["kept", "taken"]
    waiting = "SELECT handler, payload FROM queuety_jobs WHERE status = 'pending' ORDER BY id"
    assert conn.execute(waiting).fetchall() == [
        *[("before", text) for text in ("taken", "undone", "kept")],
        ("inside", "kept"),
    ]


def test_the_tests_connection_is_left_as_it_was(app, conn):
    @app.handler("meddle")
    def meddle(payload):
        seen.append(conn.execute(settings).fetchone())
        with current_job().transaction() as own:
            own.execute("SET LOCAL statement_timeout = '9s'; SET LOCAL work_mem = '9MB'")
            return [own.execute("SELECT 1").fetchone() for _ in range(9)][-1]

    seen, notices = [], []
    conn.row_factory = dict_row
    conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    conn.execute("SET LOCAL work_mem = '7MB'")
    settings = """SELECT current_setting('idle_in_transaction_session_timeout') AS idle,
        current_setting('statement_timeout') AS statement, current_setting('work_mem') AS memory"""
    every = "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql%' ORDER BY name"
    before = conn.execute(settings, prepare=True).fetchone(), conn.execute(every).fetchall()
    app.batch(["meddle", ("meddle", "a large claim sets tcp_user_timeout" * 3000)])
    assert [job.result for job in drain()] == [[1], [1]]
    assert seen == [before[0]] * 2
    assert conn.execute(every).fetchall() == before[1]
    conn.execute("DO $$ BEGIN RAISE NOTICE 'heard'; END $$")
    assert notices == ["heard"]


class Apologise:
    seen = ()

    def handle(self, job, exception):
        Apologise.seen = (job.status, job.payload, str(exception))


def test_hooks_look_their_jobs_up(app, conn):
    app.register("fail", lambda payload: {}[payload], max_attempts=1)
    app.chain([("fail", "key")]).catch(Apologise).dispatch()
    with pytest.raises(KeyError):
        drain()
    drain()  # this one did not see the exception, and reads that too
    assert Apologise.seen == ("buried", "key", "KeyError: 'key'")


def test_rules_that_wait_for_a_commit_hold_without_one(app, conn):
    @app.handler("step")
    def step(n):
        with current_job().transaction():
            if n == 1:
                app.dispatch("step", 3, order_key="line")
                for payload in (4, 5):
                    app.dispatch("step", payload, unique_key="twin", replace=True, queue="later")
        return n

    app.dispatch("step", 1, order_key="line")
    app.dispatch("step", 2, order_key="line")
    app.dispatch("step", 0, unique_key="twin", delay=3600, queue="later")
    assert [job.result for job in drain(queues="default")] == [1, 2, 3]
    assert [job.result for job in drain()] == [5]
    app.dispatch("step", 6, unique_key="twin")
    assert [job.result for job in drain()] == [6]


def test_tasks_pass_results_on_and_retry_chosen_errors(app, conn):
    @app.task(name="price")
    def price(amount: Decimal) -> Decimal:
        with current_job().transaction():
            current_job().set_result(amount * 2)
        return amount * 2

    @app.task(name="echo")
    async def echo() -> list[str]:
        return current_job().parent_results()

    @app.task(name="total")
    def total(batch_id: int) -> Decimal:
        return sum(map(Decimal, app.batch_results(batch_id)))

    @app.task(name="picky", retry_on=(KeyError,), max_attempts=5)
    def picky() -> None:
        raise KeyError if current_job().attempt == 1 else ValueError

    app.chain([price.prepare(Decimal("1.5")), echo]).dispatch()
    assert drain()[-1].result == ["3.0"]
    app.create_batch([price.prepare(Decimal(n)) for n in (1, 2)]).then(total).dispatch()
    assert drain()[-1].result == "6"
    picky.dispatch()
    [job] = drain(advance=86400, raise_errors=False)
    assert (job.status, job.attempts) == ("buried", 2)


def test_a_handler_that_aborts_the_transaction_is_named(app, conn):
    app.register("divide", lambda payload: conn.execute("SELECT 1 / 0"))
    app.dispatch("divide")
    with pytest.raises(QueuetyError, match=r"\(divide\) has broken .* in a savepoint") as raised:
        drain(raise_errors=False)
    assert isinstance(raised.value.__cause__, psycopg.errors.DivisionByZero)


def test_a_higher_isolation_level_is_refused_with_the_remedy(conn):
    conn.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
    with pytest.raises(QueuetyError, match="at SERIALIZABLE; lower its isolation level"):
        drain()


@pytest.mark.parametrize("library", ["asyncpg", "psycopg async connection"])
def test_a_sync_call_in_an_async_handler_works_or_is_refused(app, dsn, library):
    @app.handler("blocks")
    async def blocks(payload):
        return app.get(current_job().id).status

    async def main():
        async with CALLERS[library](dsn) as caller, caller.transaction():
            with app.using(caller.conn):
                await app.adispatch("blocks")
                return await adrain(raise_errors=False)

    if library == "asyncpg":
        with pytest.raises(QueuetyError, match="use the async method"):
            asyncio.run(main())
    else:
        assert asyncio.run(main())[0].result == "processing"


def test_a_handler_may_commit_the_tests_session(app, db, dsn):
    @app.handler("commit")
    def commit(n):
        session.commit()  # which closes its connection
        with current_job().transaction():
            if n:
                app.dispatch("commit", n - 1)

    engine = sqlalchemy.create_engine(sqlalchemy_url(dsn, "psycopg"), poolclass=sqlalchemy.NullPool)
    with orm.Session(engine) as session, app.using(session):
        app.dispatch("commit", 2)
        assert [job.status for job in drain()] == ["completed"] * 3
        session.commit()
    assert db.count("completed") == 3


def test_without_a_transaction_jobs_commit(app, db, dsn):
    add_handlers(app)
    db.execute("CREATE TABLE note (text text)")
    with psycopg.connect(dsn, autocommit=True) as conn, app.using(conn):
        app.dispatch("writes")
        drain()
    assert (db.count("completed"), notes(db.connection)) == (2, ["async", "sync"])
