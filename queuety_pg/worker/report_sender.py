"""Sends large batches of completions on a second connection.

A claim and a report each keep one database backend busy, so a worker that does both at once gets
through quick jobs much faster. A worker that never finishes many jobs at a time never connects.
"""

import asyncio
import time
from collections.abc import Callable

from queuety_pg.database import queries
from queuety_pg.running.protocol import ReportBatch
from queuety_pg.values.errors import DatabaseUnavailable
from queuety_pg.worker.connection import WorkerConnection
from queuety_pg.worker.prefetch import MOST_PER_CLAIM
from queuety_pg.worker.reports import Reports

_SMALLEST_BATCH = 100
_PAUSE_AFTER_FAILURE = 5.0


class ReportSender:
    def __init__(self, dsn: str, reports: Reports, on_delivered: Callable[[], None]) -> None:
        self._connection = WorkerConnection(dsn, "reporter")
        self._reports = reports
        self._on_delivered = on_delivered
        self._batch = ReportBatch()
        self._has_batch = asyncio.Event()
        self._paused_until = 0.0

    def take_completions(self) -> None:
        """Takes over the completions that are ready, if they are many and it is keeping up."""
        ready = self._reports.ready
        if (
            len(ready.completed) >= _SMALLEST_BATCH
            and not ready.updates  # a job's progress has to arrive before its completion
            and len(self._batch.completed) < MOST_PER_CLAIM
            and time.monotonic() >= self._paused_until
        ):
            self._reports.in_flight += len(ready.completed)
            self._batch.completed += ready.completed
            ready.completed = []
            self._has_batch.set()

    async def run(self) -> None:
        try:
            while True:
                await self._has_batch.wait()
                self._has_batch.clear()
                while self._batch:
                    await self._send(self._batch.take_some())
                    self._on_delivered()
        finally:
            await self._connection.close()

    async def _send(self, batch: ReportBatch) -> None:
        try:
            deferred_ids = await self._connection.run(queries.complete_many(batch.completions()))
            self._reports.mark_delivered(batch, deferred_ids, time.monotonic())
        except DatabaseUnavailable:
            # The main connection takes them back. It may be the only one the server has room for.
            batch.extend(self._batch.take())
            self._reports.ready.extend(batch)
            self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE
        self._reports.in_flight -= len(batch.completed)
