"""The connections of handlers' `transaction()` blocks."""

from functools import cached_property
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from queuety_pg.database.connector import Connector
from queuety_pg.database.job_connections import AsyncJobConnection, JobConnection
from queuety_pg.database.pool import CONNECTION_OPTIONS, Pool
from queuety_pg.database.roles import split_role
from queuety_pg.values.settings import connection_string


class _NoPool:
    """For a connection that is a savepoint in a test's transaction."""

    def putconn(self, connection: Any) -> None:
        pass


class _NoAsyncPool:
    async def putconn(self, connection: Any) -> None:
        pass


class TransactionPools:
    """Separate from the app's pool, which a handler may need while its transaction is open.

    An idle connection is not checked before it is used. If the server has closed it, BEGIN fails,
    and another is tried.
    """

    def __init__(self, connector: Connector, size: int) -> None:
        self._connector = connector
        self._size = size
        self._async_pool: AsyncConnectionPool[AsyncJobConnection] | None = None

    @cached_property
    def _conninfo(self) -> str:
        return connection_string(self._connector.settings.dsn, "queuety-pg job")

    @cached_property
    def _begin(self) -> str:
        return f"BEGIN; {split_role(self._conninfo)[1]}"

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._conninfo, self._size, JobConnection)

    def begin(self) -> tuple[ConnectionPool[JobConnection] | _NoPool, JobConnection]:
        """A connection with an open transaction, and the pool to put it back into."""
        if enclosing := self._connector.enclosing_transaction():
            return _NoPool(), enclosing.begin()
        tries_left = self._size
        while True:
            pool, connection = self._pool.take()
            try:
                connection.run(self._begin)
            except BaseException as error:
                is_stale = isinstance(error, psycopg.Error) and connection.broken
                connection.close()
                pool.putconn(connection)
                if not is_stale or (tries_left := tries_left - 1) < 0:
                    raise
            else:
                return pool, connection

    async def abegin(
        self,
    ) -> tuple[AsyncConnectionPool[AsyncJobConnection] | _NoAsyncPool, AsyncJobConnection]:
        if enclosing := self._connector.enclosing_transaction():
            return _NoAsyncPool(), await enclosing.abegin()
        if self._async_pool is None:
            self._async_pool = AsyncConnectionPool(
                split_role(self._conninfo)[0],
                connection_class=AsyncJobConnection,
                kwargs=CONNECTION_OPTIONS,
                min_size=0,
                max_size=self._size,
                timeout=3600,  # the job's own time limit comes first
                open=False,
            )
        pool, tries_left = self._async_pool, self._size
        if pool.closed:
            await pool.open()
        while True:
            connection = await pool.getconn()
            try:
                await connection.run(self._begin)
            except BaseException as error:
                is_stale = isinstance(error, psycopg.Error) and connection.broken
                await connection.close()
                await pool.putconn(connection)
                if not is_stale or (tries_left := tries_left - 1) < 0:
                    raise
            else:
                return pool, connection

    def close(self) -> None:
        if "_pool" in vars(self):
            self._pool.close()

    async def aclose(self) -> None:
        self.close()
        if self._async_pool is not None:
            await self._async_pool.close()
