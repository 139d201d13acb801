"""Making a call on a connection of the caller's, inside whatever transaction it has open."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import psycopg
from psycopg.rows import scalar_row

from queuety_pg.calls import Call, own_error
from queuety_pg.errors import InvalidInput

T = TypeVar("T")


@dataclass
class CallOnConnection(Generic[T]):
    call: Call[T]
    connection: Any

    def run(self) -> T:
        if isinstance(self.connection, psycopg.AsyncConnection):
            raise InvalidInput(
                "conn is an async connection; use the async method, such as adispatch"
            )
        if not isinstance(self.connection, psycopg.Connection):
            raise InvalidInput(f"conn must be a psycopg connection, got {type(self.connection)}")
        with _own_errors(), psycopg.Cursor(self.connection, row_factory=scalar_row) as cursor:
            return self.call.decode(cursor.execute(self.call.sql, self.call.parameters).fetchone())

    async def arun(self) -> T:
        if not isinstance(self.connection, psycopg.AsyncConnection):
            return await asyncio.to_thread(self.run)
        with _own_errors():
            async with psycopg.AsyncCursor(self.connection, row_factory=scalar_row) as cursor:
                await cursor.execute(self.call.sql, self.call.parameters)
                return self.call.decode(await cursor.fetchone())


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if own := own_error(error.sqlstate, error.diag.message_primary or ""):
            raise own from error
        raise
