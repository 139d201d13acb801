"""Receives notifications, on a connection of its own that never waits for a claim."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import aclosing

import psycopg

from queuety_pg.database import queries
from queuety_pg.database.sqlstates import translate
from queuety_pg.logs import logger
from queuety_pg.values.errors import DatabaseUnavailable
from queuety_pg.values.settings import Settings
from queuety_pg.worker.connection import Connection, WorkerConnection

_LISTEN = "; ".join(
    f"LISTEN queuety_{channel}" for channel in ("jobs", "room", "team", "cancel", "probe")
)
_PROBE_TIMEOUT = 2.0
_RETRY_WITHOUT_LISTEN = 60.0


async def notifications_arrive(connection: Connection, sender: WorkerConnection) -> bool:
    """LISTENs and tries it out. A transaction pooler accepts LISTEN, and then delivers nothing."""
    if await _shares_its_backend(connection, sender):
        return False
    token = secrets.token_hex(8)
    await connection.execute(_LISTEN)
    await sender.run(queries.pg_notify("queuety_probe", token))
    # The second, short wait is in case this process was frozen for all of the first.
    for timeout in (_PROBE_TIMEOUT, 0.1):
        async with aclosing(connection.notifies(timeout=timeout)) as notifications:
            async for notification in notifications:
                if notification.payload == token:
                    return True
    await connection.execute("UNLISTEN *")
    return False


async def _shares_its_backend(connection: Connection, other: WorkerConnection) -> bool:
    """Finds a busy transaction pool, where UNLISTEN would not reach the backend that listens."""

    async def backend() -> int:
        cursor = await connection.execute("SELECT pg_catalog.pg_backend_pid()")
        return int((await cursor.fetchall())[0][0])

    first = await backend()
    if first == connection.info.backend_pid:  # a pooler makes up the id that it tells its client
        return False
    # The rhythm is uneven, so that a pool which hands out its backends in turn cannot keep step.
    for turns in (1, 2, 3, 4):
        if await other.run(queries.pg_backend_pid()) == first:
            return True
        if any([await backend() != first for _ in range(turns)]):
            return True
    return False


class Listener:
    def __init__(
        self,
        settings: Settings,
        sender: WorkerConnection,
        on_notification: Callable[[str, str, int], None],
        on_listening: Callable[[], None],
    ) -> None:
        self._ping_interval = min(5, max(1, settings.stale_timeout / 3))
        dsn = settings.listen_dsn or settings.dsn
        self._connection = WorkerConnection(dsn, "listener", timeout=self._ping_interval)
        self._sender = sender
        self._on_notification = on_notification
        self._on_listening = on_listening
        self._has_warned = False
        self.is_listening = False

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._listen(await self._connection.connect())
                    pause = _RETRY_WITHOUT_LISTEN
                except psycopg.Error as error:
                    pause = self._connection.note_failure(translate(error))
                except DatabaseUnavailable as error:
                    pause = self._connection.note_failure(error)
                self.is_listening = False
                await self._connection.close()
                await asyncio.sleep(pause)
        finally:
            await self._connection.close()

    async def _listen(self, connection: Connection) -> None:
        with self._connection.deadline(connection, "probe", 2 * _PROBE_TIMEOUT):
            works = await notifications_arrive(connection, self._sender)
        self._connection.note_success()
        if not works:
            if not self._has_warned:
                logger.warning(
                    "LISTEN delivers nothing on this connection (a transaction pooler?), so the"
                    " worker is polling; set QUEUETY_LISTEN_DSN to a direct connection"
                )
            self._has_warned = True
            return

        # libpq closes its own descriptor on an error, while the loop would still be watching it.
        try:
            descriptor = os.dup(connection.fileno())
        except OSError as error:
            raise DatabaseUnavailable(f"cannot listen: {error}") from error
        try:
            self.is_listening = True
            self._on_listening()  # notifications sent before now were missed
            while True:
                await self._receive(connection, descriptor)
                with self._connection.deadline(connection):
                    if await connection.fetch_value(b"SHOW transaction_read_only") == b"on":
                        raise DatabaseUnavailable("the database has become read-only")
        finally:
            os.close(descriptor)

    async def _receive(self, connection: Connection, descriptor: int) -> None:
        """Passes notifications on straight from the event loop, which is the shortest way."""
        loop, pgconn = asyncio.get_running_loop(), connection.pgconn
        failure: asyncio.Future[None] = loop.create_future()

        def read() -> None:
            try:
                pgconn.consume_input()
                while note := pgconn.notifies():
                    payload = note.extra.decode(errors="replace")
                    self._on_notification(note.relname.decode(), payload, note.be_pid)
            except Exception as error:
                loop.remove_reader(descriptor)
                failure.set_exception(error)

        try:
            loop.add_reader(descriptor, read)
            read()  # some may have come with the last reply
            await asyncio.wait([failure], timeout=self._ping_interval)
        finally:
            loop.remove_reader(descriptor)
        if failure.done():
            failure.result()
