"""Making a call on a connection of the caller's, inside whatever transaction it has open."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from queuety_pg.calls import Call
from queuety_pg.connections import django, drivers, sqlalchemy
from queuety_pg.connections.adapter import Adapter, is_instance, own_errors
from queuety_pg.errors import InvalidInput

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


def adapt(connection: object) -> Adapter:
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


@dataclass
class CallOnConnection(Generic[T]):
    call: Call[T]
    connection: Any

    def run(self) -> T:
        adapter = adapt(self.connection)
        with own_errors():
            return self.call.decode(adapter.fetch(self.call.sql, self.call.parameters))

    async def arun(self) -> T:
        adapter = adapt(self.connection)
        with own_errors():
            return self.call.decode(await adapter.afetch(self.call.sql, self.call.parameters))
