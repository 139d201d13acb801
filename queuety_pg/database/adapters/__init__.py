"""Making a call on a connection of the caller's, inside whatever transaction it has open."""

from typing import TypeVar

from queuety_pg.database.adapters import django, drivers, sqlalchemy
from queuety_pg.database.adapters.adapter import Adapter, is_instance, own_errors
from queuety_pg.database.call import Call
from queuety_pg.values.errors import InvalidInput

T = TypeVar("T")

_ADAPTERS: tuple[type[Adapter], ...] = (
    drivers.Psycopg,
    drivers.AsyncPsycopg,
    sqlalchemy.Sync,
    sqlalchemy.Async,
    django.Django,
    drivers.Asyncpg,
    drivers.Psycopg2,
)
_POOLS = (
    "sqlalchemy.engine:Engine",
    "sqlalchemy.ext.asyncio:AsyncEngine",
    "sqlalchemy.orm:sessionmaker",
    "sqlalchemy.ext.asyncio:async_sessionmaker",
    "psycopg_pool:ConnectionPool",
    "psycopg_pool:AsyncConnectionPool",
    "asyncpg:Pool",
)


def _adapt(connection: object) -> Adapter:
    for adapter in _ADAPTERS:
        if is_instance(connection, adapter.accepts):
            return adapter(connection)
    # Only the type is named: the value may be a DSN, with a password in it.
    given = f"{type(connection).__module__}.{type(connection).__qualname__}"
    remedy = ", which has no transaction to join" if is_instance(connection, _POOLS) else ""
    raise InvalidInput(
        "conn must be a psycopg or psycopg2 connection or cursor, an asyncpg connection, a"
        " SQLAlchemy Session, Connection, AsyncSession or AsyncConnection, or Django's connection;"
        f" got {given.removeprefix('builtins.')}{remedy}"
    )


def adapt_for_scripts(connection: object) -> Adapter:
    """Also takes a connection that gives no results, and so is of no use to a call."""
    is_offline = is_instance(connection, sqlalchemy.Offline.accepts)
    return sqlalchemy.Offline(connection) if is_offline else _adapt(connection)


def run_on(connection: object, call: Call[T]) -> T:
    with own_errors():
        return call.decode(_adapt(connection).fetch(call.sql, call.parameters))


async def arun_on(connection: object, call: Call[T]) -> T:
    with own_errors():
        return call.decode(await _adapt(connection).afetch(call.sql, call.parameters))
