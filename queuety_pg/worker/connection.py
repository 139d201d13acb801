"""A worker's connection. It reconnects after an outage, and notices when it has gone silent."""

import asyncio
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg

from queuety_pg.database.call import Call
from queuety_pg.database.pool import CONNECTION_OPTIONS
from queuety_pg.database.sqlstates import translate
from queuety_pg.logs import logger
from queuety_pg.values.errors import DatabaseUnavailable, TransientError
from queuety_pg.values.settings import connection_string

T = TypeVar("T")
Connection = psycopg.AsyncConnection[Any]

_LONGEST_PAUSE = 2.0


class WorkerConnection:
    def __init__(self, dsn: str, purpose: str, timeout: float = 5) -> None:
        self._conninfo = connection_string(
            dsn, f"queuety-pg {purpose}", target_session_attrs="read-write"
        )
        self._purpose = purpose
        self._usual_timeout = self._timeout = timeout
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()
        self._failures = 0
        self._down_since: float | None = None
        self.was_outage = True  # whether the latest failure was one

    async def connect(self) -> Connection:
        if self._connection is None:
            self._connection = await psycopg.AsyncConnection.connect(
                self._conninfo, **CONNECTION_OPTIONS
            )
        return self._connection

    async def run(self, call: Call[T]) -> T:
        """After DatabaseUnavailable, the call may or may not have taken effect."""
        async with self._lock:
            try:
                connection = await self.connect()
                with self.deadline(connection):
                    async with psycopg.AsyncClientCursor(connection) as cursor:
                        await cursor.execute(call.standalone_sql, call.parameters or None)
                        cursor.nextset()
                        rows = await cursor.fetchall()
            except psycopg.Error as error:
                await self.close()
                raise translate(error) from error
        self.note_success()
        return call.decode(rows[0][0])

    async def run_with_retries(self, call: Call[T]) -> T:
        """Repeats the call until the database answers."""
        while True:
            try:
                return await self.run(call)
            except DatabaseUnavailable as error:
                await asyncio.sleep(self.note_failure(error))

    @contextmanager
    def deadline(self, connection: Connection, extra: float = 0) -> Iterator[None]:
        """Disconnects if the block takes too long. TCP keepalives would not see a silent proxy."""
        timer = asyncio.get_running_loop().call_later(
            self._timeout + extra, self._disconnect, connection
        )
        began = time.monotonic()
        try:
            yield
            if time.monotonic() - began < self._usual_timeout:
                self._timeout = self._usual_timeout
        except asyncio.CancelledError:
            self._connection = None
            connection.pgconn.finish()
            raise
        finally:
            timer.cancel()

    def _disconnect(self, connection: Connection) -> None:
        self._timeout = min(self._timeout * 2, 600)  # in case the call was slow, not lost
        with (
            suppress(OSError, psycopg.Error),
            socket.socket(fileno=os.dup(connection.fileno())) as end,
        ):
            end.shutdown(socket.SHUT_RDWR)

    def note_failure(self, error: Exception) -> float:
        """Logs the first of a run of failures, and returns how long to wait before trying again."""
        self.was_outage = not isinstance(error, TransientError)
        if self._down_since is None:
            self._down_since = time.monotonic()
            logger.warning("%s: %s; trying again", self._purpose, error)
        self._failures += 1
        return min(0.025 * 2 ** min(self._failures, 10), _LONGEST_PAUSE)

    def note_success(self) -> None:
        if self._down_since is not None and self.was_outage:
            outage = time.monotonic() - self._down_since
            logger.info("%s: reconnected after %.1f s", self._purpose, outage)
        self._down_since, self._failures = None, 0

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()
