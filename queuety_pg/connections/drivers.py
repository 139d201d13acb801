"""The drivers' own connections.

Each call gets a plain cursor of its own, which leaves the caller's rows unread and its row or
cursor factory out of the matter.
"""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import scalar_row

from queuety_pg.connections.adapter import Adapter, number_placeholders


class Psycopg(Adapter):
    accepts = ("psycopg:Connection", "psycopg:Cursor")

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        # A connection's `connection` is itself.
        with psycopg.Cursor(self.given.connection, row_factory=scalar_row) as cursor:
            return cursor.execute(sql, parameters).fetchone()


class AsyncPsycopg(Adapter):
    accepts = ("psycopg:AsyncConnection", "psycopg:AsyncCursor")

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        async with psycopg.AsyncCursor(self.given.connection, row_factory=scalar_row) as cursor:
            await cursor.execute(sql, parameters)
            return await cursor.fetchone()


class Psycopg2(Adapter):
    accepts = ("psycopg2.extensions:connection", "psycopg2.extensions:cursor")

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        import psycopg2.extensions  # type: ignore[import-untyped]

        connection = getattr(self.given, "connection", self.given)
        with connection.cursor(cursor_factory=psycopg2.extensions.cursor) as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetchone()[0]


class Asyncpg(Adapter):
    accepts = ("asyncpg:Connection",)  # which a pool's proxy for one passes as, too

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await self.given.fetchval(number_placeholders(sql, "${}"), *parameters)
