"""A handler's own transaction, which completes its job as it commits."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from queuety_pg.database import queries
from queuety_pg.database.adapters import arun_on, run_on
from queuety_pg.database.call import Call
from queuety_pg.database.pool import Connection
from queuety_pg.database.transaction_pools import AsyncConnection
from queuety_pg.running.attempt import Attempt
from queuety_pg.running.forks import ForkBarrier
from queuety_pg.values.errors import ClaimLost, QueuetyError


class JobTransaction:
    def __init__(self, attempt: Attempt) -> None:
        if attempt.is_committed:
            raise QueuetyError(f"job {attempt.id} was completed by an earlier transaction()")
        self._attempt = attempt
        self._pools = attempt.host.transaction_pools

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
        with self._pools.pool.transaction() as connection:
            with self._attempt.host.connector.using(connection), ForkBarrier():
                yield connection
            if completion := self._completion():
                run_on(connection, completion)
            completed = True
        self._attempt.is_committed = completed

    @asynccontextmanager
    async def _async_transaction(self) -> AsyncIterator[AsyncConnection]:
        completed = False
        async with self._pools.async_transaction() as connection:
            with self._attempt.host.connector.using(connection), ForkBarrier():
                yield connection
            if completion := self._completion():
                await arun_on(connection, completion)
            completed = True
        self._attempt.is_committed = completed

    def _completion(self) -> Call[object] | None:
        attempt, now = self._attempt, time.monotonic()
        if now > attempt.deadline:
            raise attempt.timed_out()
        if attempt.stop_reason is not None:
            raise ClaimLost(f"job {attempt.id} was told to stop, so its transaction is rolled back")
        microseconds = int((now - attempt.started_at) * 1e6)
        call = queries.complete_before_result(attempt.id, attempt.claim, microseconds)
        return call if attempt.has_row else None
