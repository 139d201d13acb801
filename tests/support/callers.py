"""Each library's connection and transactions, in one shape, so that one test covers them all."""

import asyncio
from collections.abc import Callable
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import asyncpg
import django.apps
import django.db
import psycopg
import psycopg2.extras
import sqlalchemy
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.db import transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio


class Rollback(Exception):
    pass


@dataclass
class AsyncCaller:
    conn: object
    transaction: Callable
    savepoint: Callable
    integrity_error: type

    async def call(self, target, method, *arguments, **options):
        return await getattr(target, f"a{method}")(*arguments, **options)


class SyncCaller(AsyncCaller):
    """Its library is used on one thread apart from the event loop, as Django insists."""

    def __init__(self, conn, transaction, savepoint, integrity_error):
        blocks = partial(_on_thread, transaction), partial(_on_thread, savepoint)
        super().__init__(conn, *blocks, integrity_error)

    async def call(self, target, method, *arguments, **options):
        return await sync_to_async(getattr(target, method))(*arguments, **options)


@asynccontextmanager
async def _on_thread(make_block):
    block = await sync_to_async(make_block)()
    await sync_to_async(block.__enter__)()
    try:
        yield
    except Exception as error:
        await sync_to_async(block.__exit__)(type(error), error, error.__traceback__)
        raise
    await sync_to_async(block.__exit__)(None, None, None)


def sqlalchemy_url(dsn, driver):
    return sqlalchemy.URL.create(f"postgresql+{driver}", query=asyncpg_arguments(dsn, driver))


def asyncpg_arguments(dsn, driver="asyncpg"):
    arguments = conninfo_to_dict(dsn)
    if driver == "asyncpg":
        arguments["database"] = arguments.pop("dbname")
    return arguments


@asynccontextmanager
async def _psycopg(pick, dsn):
    with psycopg.connect(dsn) as conn:
        yield SyncCaller(pick(conn), conn.transaction, conn.transaction, psycopg.IntegrityError)


@asynccontextmanager
async def _async_psycopg(pick, dsn):
    async with await psycopg.AsyncConnection.connect(dsn) as conn:
        yield AsyncCaller(pick(conn), conn.transaction, conn.transaction, psycopg.IntegrityError)


@asynccontextmanager
async def _psycopg2(dsn):
    @contextmanager
    def savepoint():
        cursor.execute("SAVEPOINT inner_block")
        try:
            yield
        except Rollback:
            cursor.execute("ROLLBACK TO inner_block")
            raise

    with closing(psycopg2.connect(dsn, cursor_factory=psycopg2.extras.RealDictCursor)) as conn:
        cursor = conn.cursor()
        yield SyncCaller(cursor, lambda: conn, savepoint, psycopg2.IntegrityError)


@asynccontextmanager
async def _asyncpg(dsn):
    pool = asyncpg.create_pool(min_size=1, **asyncpg_arguments(dsn))
    async with pool, pool.acquire() as conn:
        yield AsyncCaller(conn, conn.transaction, conn.transaction, asyncpg.CheckViolationError)


@asynccontextmanager
async def _sqlalchemy(driver, make, dsn):
    conn = make(
        sqlalchemy.create_engine(sqlalchemy_url(dsn, driver), poolclass=sqlalchemy.NullPool)
    )
    with closing(conn):
        yield SyncCaller(conn, conn.begin, conn.begin_nested, sqlalchemy.exc.IntegrityError)


@asynccontextmanager
async def _async_sqlalchemy(driver, make, dsn):
    engine = aio.create_async_engine(sqlalchemy_url(dsn, driver), poolclass=sqlalchemy.NullPool)
    conn = make(engine)
    if isinstance(conn, aio.AsyncConnection):
        await conn.start()
    yield AsyncCaller(conn, conn.begin, conn.begin_nested, sqlalchemy.exc.IntegrityError)
    await conn.close()


def _scoped(engine):
    return orm.scoped_session(orm.sessionmaker(engine), scopefunc=lambda: "the test")


def _async_scoped(engine):
    return aio.async_scoped_session(aio.async_sessionmaker(engine), asyncio.current_task)


@asynccontextmanager
async def _django(is_async, dsn):
    if not settings.configured:
        settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}})
        django.apps.apps.populate([])
    options = conninfo_to_dict(dsn)
    django.db.connections.settings["default"].update(NAME=options.pop("dbname"), OPTIONS=options)
    async with ThreadSensitiveContext():  # a new thread, and so a new connection
        blocks = [transaction.atomic] * 2
        caller = SyncCaller(django.db.connection, *blocks, django.db.IntegrityError)
        yield AsyncCaller(**vars(caller)) if is_async else caller
        await sync_to_async(django.db.connections.close_all)()


CALLERS = {
    "psycopg connection": partial(_psycopg, lambda conn: conn),
    "psycopg cursor": partial(_psycopg, lambda conn: conn.cursor()),
    "psycopg async connection": partial(_async_psycopg, lambda conn: conn),
    "psycopg async cursor": partial(_async_psycopg, lambda conn: conn.cursor()),
    "psycopg2 cursor": _psycopg2,
    "asyncpg": _asyncpg,
    "Session on psycopg": partial(_sqlalchemy, "psycopg", orm.Session),
    "Session on psycopg2": partial(_sqlalchemy, "psycopg2", orm.Session),
    "scoped_session": partial(_sqlalchemy, "psycopg", _scoped),
    "Connection on psycopg": partial(_sqlalchemy, "psycopg", sqlalchemy.Engine.connect),
    "Connection on psycopg2": partial(_sqlalchemy, "psycopg2", sqlalchemy.Engine.connect),
    "AsyncSession on psycopg": partial(_async_sqlalchemy, "psycopg", aio.AsyncSession),
    "AsyncSession on asyncpg": partial(_async_sqlalchemy, "asyncpg", aio.AsyncSession),
    "async_scoped_session": partial(_async_sqlalchemy, "asyncpg", _async_scoped),
    "AsyncConnection on psycopg": partial(_async_sqlalchemy, "psycopg", aio.AsyncConnection),
    "AsyncConnection on asyncpg": partial(_async_sqlalchemy, "asyncpg", aio.AsyncConnection),
    "Django": partial(_django, False),
    "Django from async code": partial(_django, True),
}
