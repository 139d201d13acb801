"""The drivers' own connections.

Each call gets a plain cursor of its own. That leaves the caller's unread rows alone, and works
whatever row or cursor factory the caller has chosen. It is never prepared, since the caller may be
avoiding that for the sake of a transaction pooler.
"""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import scalar_row

from queuety_pg.database.adapters.adapter import Adapter, number_placeholders


class Psycopg(Adapter):
    accepts = ("psycopg:Connection", "psycopg:Cursor")

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        # A connection's `connection` is itself.
        with psycopg.Cursor(self.given.connection, row_factory=scalar_row) as cursor:
            return cursor.execute(sql, parameters, prepare=False).fetchone()

    def execute(self, statement: str) -> None:
        with psycopg.Cursor(self.given.connection) as cursor:
            cursor.execute(statement, prepare=False)


class AsyncPsycopg(Adapter):
    accepts = ("psycopg:AsyncConnection", "psycopg:AsyncCursor")

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        async with psycopg.AsyncCursor(self.given.connection, row_factory=scalar_row) as cursor:
            await cursor.execute(sql, parameters, prepare=False)
            return await cursor.fetchone()

    async def aexecute(self, statement: str) -> None:
        async with psycopg.AsyncCursor(self.given.connection) as cursor:
            await cursor.execute(statement, prepare=False)


class Psycopg2(Adapter):
    accepts = ("psycopg2.extensions:connection", "psycopg2.extensions:cursor")

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        with self._cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetchone()[0]

    def execute(self, statement: str) -> None:
        with self._cursor() as cursor:
            cursor.execute(statement)

    def _cursor(self) -> Any:
        import psycopg2.extensions  # type: ignore[import-untyped]

        connection = getattr(self.given, "connection", self.given)
        return connection.cursor(cursor_factory=psycopg2.extensions.cursor)


class Asyncpg(Adapter):
    accepts = ("asyncpg:Connection",)  # a pool's proxy passes isinstance() for it too

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await self.given.fetchval(number_placeholders(sql, "${}"), *parameters)

    async def aexecute(self, statement: str) -> None:
        await self.given.execute(statement)
