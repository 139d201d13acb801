"""rolled_back(), and the manual's fixtures that are made of it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy
from sqlalchemy import orm

from queuety_pg import InvalidInput, QueuetyError, current_job
from queuety_pg.testing import adrain, arolled_back, drain, rolled_back
from tests.support.callers import CALLERS, SyncCaller, sqlalchemy_url

WRITE = sqlalchemy.text("INSERT INTO note VALUES ('written')")
NOTES = sqlalchemy.text("TABLE note")


@pytest.fixture
def engine(dsn):
    return sqlalchemy.create_engine(sqlalchemy_url(dsn, "psycopg"), poolclass=sqlalchemy.NullPool)


@pytest.fixture
def session(app, engine, untouched):
    with engine.connect() as conn, rolled_back(conn):
        session = orm.Session(conn, join_transaction_mode="create_savepoint")
        with session:
            yield session


@pytest.mark.usefixtures("untouched")
@pytest.mark.parametrize("autocommit", [False, True])
def test_all_that_the_app_does_is_in_the_block_and_is_undone(app, dsn, autocommit):
    @app.task(name="price", max_attempts=1)
    def price(amount: Decimal) -> Decimal:
        with current_job().transaction():
            current_job().set_result(1 / amount)
        return 1 / amount

    with psycopg.connect(dsn, autocommit=autocommit) as conn, rolled_back(conn, app):
        with conn.transaction():
            first = price.dispatch(Decimal(2))
        with ThreadPoolExecutor() as pool:
            failing = pool.submit(price.dispatch, Decimal(0)).result()
        app.set_rate_limit((5, 60), key="stripe")
        assert app.cancel(price.prepare(Decimal(3)).delay(60).dispatch())
        assert [job.id for job in drain(advance=60, raise_errors=False)] == [first, failing]
        assert price.wait(first) == Decimal("0.5")
        assert app.retry(failing) and app.get(failing).status == "pending"


@pytest.mark.usefixtures("untouched")
@pytest.mark.parametrize(
    "library",
    [
        *("psycopg connection", "Connection on psycopg", "Connection on psycopg2", "Django"),
        *("psycopg async connection", "AsyncConnection on asyncpg", "asyncpg"),
    ],
)
def test_blocks_nest_on_each_library(app, dsn, library):
    app.register("noop", lambda payload: None)

    def check(conn):
        with rolled_back(conn):
            outer = app.dispatch("noop")
            with rolled_back(conn):
                inner = app.dispatch("noop")
                assert len(drain()) == 2
            assert (app.get(outer).status, app.get(inner)) == ("pending", None)

    async def acheck(conn):
        async with arolled_back(conn):
            outer = await app.adispatch("noop")
            async with arolled_back(conn):
                inner = await app.adispatch("noop")
                assert len(await adrain()) == 2
            assert ((await app.aget(outer)).status, await app.aget(inner)) == ("pending", None)

    async def main():
        async with CALLERS[library](dsn) as caller:
            if isinstance(caller, SyncCaller):
                await caller.call(check, "__call__", caller.conn)
            else:
                await acheck(caller.conn)

    asyncio.run(main())


def test_what_could_not_be_undone_is_refused(app, engine):
    with pytest.raises(InvalidInput, match="got Session"), rolled_back(orm.Session(engine)):
        pass
    with engine.connect() as conn:
        with pytest.raises(QueuetyError, match="its writes may remain"), rolled_back(conn):
            conn.commit()
        conn.execution_options(isolation_level="AUTOCOMMIT")
        with pytest.raises(InvalidInput, match="commits each statement"), rolled_back(conn):
            pass


def test_handlers_may_commit_roll_back_and_close_the_session(app, session):
    @app.handler("end")
    def end(method):
        session.execute(WRITE)
        getattr(session, method)()

    app.batch([("end", method) for method in ("rollback", "close", "commit")])
    assert [(job.status, job.attempts) for job in drain()] == [("completed", 1)] * 3
    assert session.execute(NOTES).all() == [("written",)]


@pytest.mark.parametrize("undone", ["dispatch", "claim", "completion"])
def test_a_rollback_that_undoes_drains_work_is_named(app, session, undone):
    @app.handler("close")
    def close(payload):
        session.execute(NOTES)
        if undone == "completion":
            with current_job().transaction():
                pass
        session.close()

    with app.using(session.bind if undone == "completion" else session):
        app.dispatch("close")
        if undone == "claim":
            session.commit()
        with pytest.raises(QueuetyError, match=r"\(close\) has rolled back .* the connection and"):
            drain(raise_errors=False)


def test_a_sessions_write_inside_the_jobs_transaction_is_warned_of(app, session):
    @app.handler("write")
    def write(payload):
        with current_job().transaction():
            session.execute(NOTES)
            session.execute(WRITE)
            session.commit()

    app.dispatch("write")
    with pytest.warns(RuntimeWarning, match="'write' writes through the ORM") as caught:
        drain()
    assert len(caught) == 1


def test_a_timeout_in_a_sessions_query_spares_the_transaction(app, session):
    @app.handler("poll", timeout=0.1, max_attempts=1)
    def poll(payload):
        while True:
            session.execute(sqlalchemy.text("SELECT pg_sleep(0.2)"))

    session.execute(WRITE)
    app.dispatch("poll")
    assert [job.status for job in drain(timeouts=True, raise_errors=False)] == ["buried"]
    assert session.execute(NOTES).all() == [("written",)]
