"""The connections of handlers' `transaction()` blocks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool

from queuety_pg.database.connector import Connector
from queuety_pg.database.pool import CONNECTION_OPTIONS, Pool, was_closed_by_server
from queuety_pg.database.roles import split_role
from queuety_pg.values.settings import connection_string

AsyncConnection = psycopg.AsyncConnection[Any]


class TransactionPools:
    """Separate from the app's pool, which a handler may need while its transaction is open."""

    def __init__(self, connector: Connector, size: int) -> None:
        self._connector = connector
        self._size = size
        self._async_pool: AsyncConnectionPool[AsyncConnection] | None = None
        self._set_role = ""

    @cached_property
    def _conninfo(self) -> str:
        return connection_string(self._connector.settings.dsn, "queuety-pg job")

    @cached_property
    def pool(self) -> Pool:
        return Pool(self._conninfo, self._size)

    @asynccontextmanager
    async def async_transaction(self) -> AsyncIterator[AsyncConnection]:
        if self._async_pool is None:
            conninfo, self._set_role = split_role(self._conninfo)
            self._async_pool = AsyncConnectionPool(
                conninfo,
                kwargs=CONNECTION_OPTIONS,
                check=_check_alive,
                min_size=0,
                max_size=self._size,
                timeout=3600,  # the job's own time limit comes first
                open=False,
            )
        await self._async_pool.open()
        async with self._async_pool.connection() as connection:
            try:
                async with connection.transaction():
                    if self._set_role:
                        await connection.execute(self._set_role)
                    yield connection
            except psycopg.errors.ReadOnlySqlTransaction:
                await connection.close()  # after a failover
                raise

    def close(self) -> None:
        if "pool" in vars(self):
            self.pool.close()

    async def aclose(self) -> None:
        self.close()
        if self._async_pool is not None:
            await self._async_pool.close()


async def _check_alive(connection: AsyncConnection) -> None:
    if was_closed_by_server(connection):
        await AsyncConnectionPool.check_connection(connection)
