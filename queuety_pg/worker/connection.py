"""A worker's connection. It reconnects after an outage, and notices when it has gone silent."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.errors import LockNotAvailable, QueryCanceled

from queuety_pg.database.call import Call
from queuety_pg.database.pool import CONNECTION_OPTIONS
from queuety_pg.database.roles import split_role
from queuety_pg.database.simple_query import last_value, with_literals
from queuety_pg.database.sqlstates import translate
from queuety_pg.logs import logger
from queuety_pg.values.errors import DatabaseUnavailable, TransientError
from queuety_pg.values.settings import connection_string
from queuety_pg.worker.commit_first import committing_first

T = TypeVar("T")

_LONGEST_PAUSE = 2.0
_LONGEST_SILENCE = 600.0
_CANCEL_TIMEOUT = 5.0
# Socket buffers take megabytes at once, and we cannot see how fast they drain from there.
_SLOWEST_UPLOAD = 250_000  # bytes a second
_LONGER_STATEMENT_TIMEOUT = "SET LOCAL statement_timeout = '1min'; "
_NOTICE_LEVELS = {"QP005": logging.WARNING, "QP006": logging.ERROR}  # the second is a burial


class Connection(psycopg.AsyncConnection[Any]):
    """It notes when bytes last went in or out, which tells a slow link from a silent one."""

    active_at = 0.0

    async def fetch_value(self, query: bytes) -> bytes | None:
        """Runs the statements in one round trip, and returns the value of the last row."""
        pgconn, results = self.pgconn, []
        pgconn.send_query(query)
        try:
            while pgconn.flush():
                await self._receive(or_send=True)
            while True:
                while pgconn.is_busy():
                    await self._receive()
                if (result := pgconn.get_result()) is None:
                    break
                results.append(result)
        except psycopg.OperationalError:
            if results:
                last_value(results)  # the server may have said why it ended the connection
            raise
        except asyncio.CancelledError:
            with suppress(psycopg.Error):
                await self.cancel_safe(timeout=_CANCEL_TIMEOUT)
            raise
        return last_value(results)

    async def _receive(self, or_send: bool = False) -> None:
        """Waits until the socket has bytes to read or, with `or_send`, room to write."""
        loop, descriptor, ready = asyncio.get_running_loop(), self.pgconn.socket, asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        if or_send:
            loop.add_writer(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
            if or_send:
                loop.remove_writer(descriptor)
        self.active_at = time.monotonic()
        self.pgconn.consume_input()


class WorkerConnection:
    def __init__(
        self, dsn: str, purpose: str, timeout: float = 5, lock_timeout: float = 2.5
    ) -> None:
        """`timeout` is how long the server may be silent.

        The server gives up on a lock before that. If we hung up instead, its process would go on
        waiting, and every new connection would leave another behind.
        """
        self._conninfo, set_role = split_role(
            connection_string(dsn, f"queuety-pg {purpose}", target_session_attrs="read-write")
        )
        self._purpose = purpose
        self._usual_timeout = timeout
        self._longer_timeouts: dict[str, float] = {}  # for the calls that we have hung up on
        self._preamble = f"{set_role}SET LOCAL lock_timeout = {int(lock_timeout * 1000)}; "
        self._cancelled_after: dict[str, float] = {}  # for the calls that met a statement_timeout
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()
        self._failures = 0
        self._down_since: float | None = None
        self.was_outage = True  # whether the latest failure was one

    async def connect(self) -> Connection:
        if self._connection is None:
            self._connection = await Connection.connect(self._conninfo, **CONNECTION_OPTIONS)
            self._connection.add_notice_handler(_log_notice)
        return self._connection

    async def run(self, call: Call[T]) -> T:
        """After DatabaseUnavailable, the call may or may not have taken effect."""
        async with self._lock:
            try:
                reply = await self._execute(await self.connect(), call)
            except psycopg.Error as error:
                if not (isinstance(error, LockNotAvailable | QueryCanceled) and self._is_idle()):
                    await self.close()
                raise translate(error) from error
        self.note_success()
        return call.decode(reply)

    def _is_idle(self) -> bool:
        """It is not if a call was cancelled between its BEGIN and its COMMIT."""
        idle = psycopg.pq.TransactionStatus.IDLE
        return self._connection is not None and self._connection.info.transaction_status == idle

    async def _execute(self, connection: Connection, call: Call[Any]) -> bytes | None:
        """Returns bytes, since a str of a large reply could take four times the memory.

        A single large value may never fit into the database's statement_timeout, and would then
        stop the worker for good. So after a timeout, calls of that kind get a longer one until
        they are quick again.
        """
        kind, parameters = call.expression, call.parameters
        cancelled_after = self._cancelled_after.get(kind)
        preamble = self._preamble + (_LONGER_STATEMENT_TIMEOUT if cancelled_after else "")
        upload_time = sum(map(len, filter(None, parameters))) / _SLOWEST_UPLOAD
        began = time.monotonic()
        query = with_literals(connection.pgconn, preamble + committing_first(call), parameters)
        try:
            with self.deadline(connection, kind, upload_time):
                value = await connection.fetch_value(query)
        except QueryCanceled:
            self._cancelled_after[kind] = time.monotonic() - began
            raise
        if cancelled_after and time.monotonic() - began < cancelled_after / 2:
            del self._cancelled_after[kind]
        return value

    async def run_with_retries(self, call: Call[T]) -> T:
        """Repeats the call until the database answers."""
        while True:
            try:
                return await self.run(call)
            except DatabaseUnavailable as error:
                await asyncio.sleep(self.note_failure(error))

    @contextmanager
    def deadline(self, connection: Connection, kind: str = "", extra: float = 0) -> Iterator[None]:
        """Disconnects if the server falls silent. TCP keepalives would not see a silent proxy.

        The call may have been slow rather than lost, so the next of its kind gets twice as long.
        """
        loop = asyncio.get_running_loop()
        timeout = self._longer_timeouts.get(kind, self._usual_timeout)
        began = connection.active_at = time.monotonic()

        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if (left := connection.active_at + timeout + extra - time.monotonic()) > 0:
                timer = loop.call_later(left, check)
            else:
                self._longer_timeouts[kind] = min(timeout * 2, _LONGEST_SILENCE)
                _disconnect(connection)

        timer = loop.call_later(timeout + extra, check)
        try:
            yield
            if time.monotonic() - began < self._usual_timeout:
                self._longer_timeouts.pop(kind, None)
        except asyncio.CancelledError:
            self._connection = None
            connection.pgconn.finish()
            raise
        finally:
            timer.cancel()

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


def _disconnect(connection: Connection) -> None:
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)


def _log_notice(notice: psycopg.errors.Diagnostic) -> None:
    if level := _NOTICE_LEVELS.get(notice.sqlstate or ""):
        logger.log(level, "%s", notice.message_primary)
