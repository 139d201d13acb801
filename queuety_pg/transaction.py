"""A handler's own transaction, which completes its job as it commits."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool

from queuety_pg.attempt import Attempt
from queuety_pg.calls import Call
from queuety_pg.connections import CallOnConnection
from queuety_pg.errors import ClaimLost, QueuetyError
from queuety_pg.pool import CONNECTION_OPTIONS, Pool, was_hung_up_on
from queuety_pg.settings import connection_string

Connection = psycopg.Connection[Any]
AsyncConnection = psycopg.AsyncConnection[Any]


class TransactionPools:
    """Apart from the app's pool, so that a handler in a transaction can still use that one."""

    def __init__(self, dsn: str, size: int) -> None:
        self._dsn = dsn
        self._size = size
        self._async_pool: AsyncConnectionPool[AsyncConnection] | None = None

    @cached_property
    def _conninfo(self) -> str:
        return connection_string(self._dsn, "queuety-pg job")

    @cached_property
    def pool(self) -> Pool:
        return Pool(self._conninfo, self._size)

    @asynccontextmanager
    async def async_connection(self) -> AsyncIterator[AsyncConnection]:
        if self._async_pool is None:
            self._async_pool = AsyncConnectionPool(
                self._conninfo,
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
    if was_hung_up_on(connection):
        await AsyncConnectionPool.check_connection(connection)


class JobTransaction:
    def __init__(self, attempt: Attempt) -> None:
        if attempt.is_committed:
            raise QueuetyError(f"job {attempt.id} was completed by an earlier transaction()")
        self._attempt = attempt
        self._pools: TransactionPools = attempt.host.transaction_pools

    def __enter__(self) -> Connection:
        self._block = self._transaction()
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._block.__exit__(*error)

    async def __aenter__(self) -> AsyncConnection:
        self._async_block = self._async_transaction()
        return await self._async_block.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._async_block.__aexit__(*error)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        completed = False  # it stays so if the block raises psycopg.Rollback
        with self._pools.pool.connection() as connection, connection.transaction():
            with self._attempt.host.app.using(connection):
                yield connection
            CallOnConnection(self._completion(), connection).run()
            completed = True
        self._attempt.is_committed = completed

    @asynccontextmanager
    async def _async_transaction(self) -> AsyncIterator[AsyncConnection]:
        completed = False
        async with self._pools.async_connection() as connection, connection.transaction():
            with self._attempt.host.app.using(connection):
                yield connection
            await CallOnConnection(self._completion(), connection).arun()
            completed = True
        self._attempt.is_committed = completed

    def _completion(self) -> Call[object]:
        attempt, now = self._attempt, time.monotonic()
        if now > attempt.deadline:
            raise attempt.timed_out()
        if attempt.verdict is not None:
            raise ClaimLost(f"job {attempt.id} was told to stop, so its transaction is rolled back")
        if not attempt.claim:
            return Call("true")  # run inline, so there is no job to complete
        parameters = [attempt.id, attempt.claim, int((now - attempt.started_at) * 1e6)]
        return Call("queuety.complete(%s, %s, %s)", parameters)
