"""Checks that a notification can wake a worker."""

import asyncio
from collections.abc import Iterator

import psycopg

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.database.sqlstates import translate
from queuety_pg.values.settings import Settings
from queuety_pg.worker.connection import WorkerConnection
from queuety_pg.worker.listener import notifications_arrive


def check_notifications(app: Queuety) -> Iterator[Finding]:
    yield asyncio.run(_try_round_trip(app.internals.connector.settings))


async def _try_round_trip(settings: Settings) -> Finding:
    sender = WorkerConnection(settings.dsn, "doctor")
    receiver = WorkerConnection(settings.listen_dsn or settings.dsn, "doctor")
    try:
        if await notifications_arrive(await receiver.connect(), sender):
            return Finding("listen", "ok", "a notification made the round trip")
        cause = "notifications do not arrive, as behind a transaction pooler"
    except psycopg.Error as error:
        cause = str(translate(error))
    finally:
        await sender.close()
        await receiver.close()
    remedy = "set QUEUETY_LISTEN_DSN to a direct connection; until then, workers poll"
    return Finding("listen", "warning", cause, remedy)
