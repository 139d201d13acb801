"""`conn=` and `using`, against each real library."""

import asyncio
import subprocess
import sys
from contextlib import closing

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from queuety_pg import InvalidInput, Queuety, SchemaError
from tests.support.callers import CALLERS, Rollback, asyncpg_arguments, sqlalchemy_url

AWKWARD = {"text": "100% :name $1 %s 'é😀' \\", "none": None}


def handlers(db):
    return [row.handler for row in db.rows("SELECT handler FROM queuety_jobs ORDER BY id")]


@pytest.fixture(params=CALLERS)
def as_caller(request, app, dsn):
    def run(scenario):
        async def main():
            async with CALLERS[request.param](dsn) as caller:
                await scenario(caller)

        asyncio.run(main())

    return run


def test_jobs_commit_and_roll_back_with_the_caller(as_caller, app, db):
    async def scenario(caller):
        with pytest.raises(Rollback):
            async with caller.transaction():
                await caller.call(app, "dispatch", "rolled back", conn=caller.conn)
                raise Rollback

        async with caller.transaction():
            # First of all, since some libraries put off BEGIN and SAVEPOINT until they must.
            with pytest.raises(Rollback):
                async with caller.savepoint():
                    await caller.call(app, "dispatch", "savepoint rolled back", conn=caller.conn)
                    raise Rollback
            job_id = await caller.call(app, "dispatch", "kept", AWKWARD, conn=caller.conn)
            async with caller.savepoint():
                await caller.call(app, "dispatch", "savepoint kept", conn=caller.conn)
            assert handlers(db) == []

        assert handlers(db) == ["kept", "savepoint kept"]
        assert db.job(job_id).payload == AWKWARD

    as_caller(scenario)


def test_using_covers_every_kind_of_dispatch(as_caller, app, db):
    async def scenario(caller):
        async with caller.transaction():
            with app.using(caller.conn):
                first = await caller.call(app, "dispatch", "one")
                ids = await caller.call(app, "batch", ["two", "three"])
                await caller.call(app.prepare("four").after(first), "dispatch")
                await caller.call(app.chain(["five", "six"]), "dispatch")
                await caller.call(app.create_batch(["seven"]).allow_failures(), "dispatch")
            app.dispatch("outside")
            assert handlers(db) == ["outside"]
        assert handlers(db) == ["one", "two", "three", "four", "five", "six", "seven", "outside"]
        assert [db.job(id).handler for id in ids] == ["two", "three"]

    as_caller(scenario)


def test_errors_about_the_queue_are_ours_and_others_the_librarys(as_caller, app, db):
    async def scenario(caller):
        with pytest.raises(InvalidInput, match=r"^[^\n]*987654[^\n]*$"):
            async with caller.transaction():
                await caller.call(app, "dispatch", "child", after=987654, conn=caller.conn)

        db.execute("ALTER TABLE queuety.job ADD CONSTRAINT never CHECK (false)")
        with pytest.raises(caller.integrity_error):
            async with caller.transaction():
                await caller.call(app, "dispatch", "any", conn=caller.conn)

        db.execute("DROP SCHEMA queuety CASCADE")
        with pytest.raises(SchemaError, match="queuety-pg migrate"):
            async with caller.transaction():
                await caller.call(app, "dispatch", "any", queue="other", conn=caller.conn)

    as_caller(scenario)


def test_a_cursors_rows_and_row_factory_are_left_alone(app, dsn):
    with psycopg.connect(dsn, row_factory=dict_row, cursor_factory=psycopg.RawCursor) as conn:
        for cursor in (conn.cursor(), conn.cursor("on the server")):
            with cursor:
                cursor.execute("SELECT generate_series(1, 3) AS n")
                ids = [app.dispatch("row", row, conn=cursor) for row in cursor]
                assert len(set(ids)) == 3


def test_async_methods_take_a_sync_connection(app, db, dsn):
    engine = sqlalchemy.create_engine(sqlalchemy_url(dsn, "psycopg"), poolclass=sqlalchemy.NullPool)
    with closing(scoped_session(sessionmaker(engine))) as session:  # one for each thread
        asyncio.run(app.adispatch("kept", conn=session))
        assert handlers(db) == []
        session.commit()
    assert handlers(db) == ["kept"]


def test_sync_methods_refuse_an_async_connection(app, dsn):
    async def main():
        async with asyncpg.create_pool(min_size=1, **asyncpg_arguments(dsn)) as pool:
            with pytest.raises(InvalidInput, match="Pool, which has no transaction to join"):
                await app.adispatch("any", conn=pool)
            async with pool.acquire() as conn:
                with pytest.raises(InvalidInput, match="adispatch"):
                    app.dispatch("any", conn=conn)

    asyncio.run(main())


def test_anything_else_is_refused_with_what_is_accepted(app):
    with pytest.raises(InvalidInput, match=r"psycopg.*asyncpg.*SQLAlchemy.*Django.*got str$"):
        app.dispatch("any", conn="postgresql://user:secret@host/database")
    engine = sqlalchemy.create_engine("sqlite://")
    with pytest.raises(InvalidInput, match="Engine, which has no transaction to join"):
        app.dispatch("any", conn=engine)
    with engine.connect() as conn, pytest.raises(InvalidInput, match="connection to sqlite"):
        app.dispatch("any", conn=conn)
    with pytest.raises(InvalidInput, match="without a single bind"):
        app.dispatch("any", conn=Session())


def test_using_holds_for_one_app_and_one_task_until_the_block_ends(app, db, dsn):
    async def dispatch_when(go, handler):
        await go.wait()
        await app.adispatch(handler)

    async def main(conn, other_app):
        during, after = asyncio.Event(), asyncio.Event()
        sibling = asyncio.create_task(dispatch_when(during, "sibling"))
        with app.using(conn):
            straggler = asyncio.create_task(dispatch_when(after, "straggler"))
            await app.adispatch("joined")
            await other_app.adispatch("other app")
            during.set()
            await sibling
        after.set()
        await straggler

    with psycopg.connect(dsn) as conn, Queuety(dsn) as other_app:
        asyncio.run(main(conn, other_app))
        conn.rollback()
    assert handlers(db) == ["other app", "sibling", "straggler"]


def test_the_core_imports_no_optional_library(dsn):
    script = """
import sys, psycopg, queuety_pg, queuety_pg.cli
app = queuety_pg.Queuety()
with psycopg.connect(sys.argv[1]) as conn:
    app.dispatch("any", conn=conn)
try:
    app.dispatch("any", conn=object())
except queuety_pg.InvalidInput:
    print(sorted({"asgiref", "asyncpg", "django", "psycopg2", "sqlalchemy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, dsn], text=True) == "[]\n"


def test_nothing_is_prepared_on_a_callers_connection(app, dsn):
    prepared = "SELECT count(*) FROM pg_prepared_statements"

    async def dispatch_async():
        connect = psycopg.AsyncConnection.connect(dsn, cursor_factory=psycopg.AsyncClientCursor)
        async with await connect as conn:
            for _ in range(10):
                await app.adispatch("any", conn=conn)
            return await (await conn.execute(prepared)).fetchone()

    with psycopg.connect(dsn) as conn, psycopg.ClientCursor(conn) as cursor:
        for _ in range(10):
            app.dispatch("any", conn=cursor)
        assert cursor.execute(prepared).fetchone() == asyncio.run(dispatch_async()) == (0,)


WITHOUT_POSIX = """
import os, resource, select, signal, sys
# These would look for parts of Windows that are not there to simulate.
import asyncio, psycopg, psycopg_pool, pytest, zoneinfo

resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
descriptors = [os.dup(0) for _ in range(1030)]
for module, names in {
    select: "poll epoll kqueue POLLIN",
    os: "fork register_at_fork getuid geteuid killpg setsid WNOHANG O_NONBLOCK",
    signal: "SIGKILL SIGHUP SIGCHLD SIGUSR1 SIGALRM pthread_sigmask",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
sys.platform = "win32"

import queuety_pg, queuety_pg.middleware, queuety_pg.testing.plugin

app = queuety_pg.Queuety()
app.dispatch("first")
with psycopg.connect(sys.argv[1]) as conn:
    conn.execute('''SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'queuety-pg' ''')
app.dispatch("after the server closed the connection")
"""


def test_dispatching_needs_nothing_that_only_posix_has(db, dsn):
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX, dsn], stdin=subprocess.DEVNULL, check=True)
    assert db.count("pending") == 2
