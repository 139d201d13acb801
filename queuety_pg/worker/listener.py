"""Hearing from the database. It has a connection of its own and never waits for a job."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import aclosing

import psycopg

from queuety_pg.calls import Call, translate
from queuety_pg.errors import DatabaseUnavailable
from queuety_pg.logs import logger
from queuety_pg.settings import Settings
from queuety_pg.worker.link import Connection, Link

_LISTEN = "LISTEN queuety_jobs; LISTEN queuety_room; LISTEN queuety_cancel; LISTEN queuety_probe"
_PROBE_PATIENCE = 2.0
_DEAF_RETRY = 60.0


async def notifications_arrive(connection: Connection, sender: Link) -> bool:
    """LISTENs and tries it out. A transaction pooler accepts LISTEN, and then delivers nothing."""
    token = secrets.token_hex(8)
    await connection.execute(_LISTEN)
    await sender.run(Call("pg_catalog.pg_notify('queuety_probe', %s)", [token]))
    # A second, short look, for when this process was frozen for all of the first.
    for patience in (_PROBE_PATIENCE, 0.1):
        async with aclosing(connection.notifies(timeout=patience)) as notifications:
            async for notification in notifications:
                if notification.payload == token:
                    return True
    await connection.execute("UNLISTEN *")
    return False


class Listener:
    def __init__(
        self,
        settings: Settings,
        sender: Link,
        on_notification: Callable[[str, str], None],
        on_listening: Callable[[], None],
    ) -> None:
        self._ping_interval = min(5, max(1, settings.stale_timeout / 3))
        dsn = settings.listen_dsn or settings.dsn
        self._link = Link(dsn, "listener", patience=self._ping_interval)
        self._sender = sender
        self._on_notification = on_notification
        self._on_listening = on_listening
        self._has_warned = False
        self.is_listening = False

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._listen(await self._link.connection())
                    pause = _DEAF_RETRY
                except psycopg.Error as error:
                    pause = self._link.note_failure(translate(error))
                except DatabaseUnavailable as error:
                    pause = self._link.note_failure(error)
                self.is_listening = False
                await self._link.close()
                await asyncio.sleep(pause)
        finally:
            await self._link.close()

    async def _listen(self, connection: Connection) -> None:
        with self._link.deadline(connection, extra=2 * _PROBE_PATIENCE):
            works = await notifications_arrive(connection, self._sender)
        self._link.note_success()
        if not works:
            if not self._has_warned:
                logger.warning(
                    "LISTEN delivers nothing on this connection (a transaction pooler?), so the"
                    " worker is polling; set QUEUETY_LISTEN_DSN to a direct connection"
                )
            self._has_warned = True
            return

        self.is_listening = True
        self._on_listening()  # whatever was announced before now went unheard
        while True:
            async for notification in connection.notifies(timeout=self._ping_interval):
                self._on_notification(notification.channel, notification.payload)
            with self._link.deadline(connection):
                cursor = await connection.execute("SHOW transaction_read_only")
            if await cursor.fetchone() == ("on",):
                raise DatabaseUnavailable("the database has become read-only")
