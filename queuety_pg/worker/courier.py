"""Reports big batches of completions on a second connection.

A claim and a report each keep one database backend busy, so a worker that does both at once gets
through quick jobs much faster. One that never finishes many at a time never connects.
"""

import asyncio
import time
from collections.abc import Callable

from queuety_pg.errors import DatabaseUnavailable
from queuety_pg.worker.ledger import Ledger
from queuety_pg.worker.link import Link
from queuety_pg.worker.look_ahead import MOST_PER_CLAIM
from queuety_pg.worker.outbox import Outbox

_WORTH_A_TRIP = 100
_REST = 5.0


class Courier:
    def __init__(self, dsn: str, ledger: Ledger, on_delivered: Callable[[], None]) -> None:
        self._link = Link(dsn, "reporter")
        self._ledger = ledger
        self._on_delivered = on_delivered
        self._parcel = Outbox()
        self._has_parcel = asyncio.Event()
        self._rest_until = 0.0

    def relieve(self) -> None:
        """Takes on the outbox's completions, if they are many and it is not falling behind."""
        outbox = self._ledger.outbox
        if (
            len(outbox.completed) >= _WORTH_A_TRIP
            and not outbox.notes  # a note on a job has to arrive before that job's completion
            and len(self._parcel.completed) < MOST_PER_CLAIM
            and time.monotonic() >= self._rest_until
        ):
            self._ledger.with_courier += len(outbox.completed)
            self._parcel.completed += outbox.completed
            outbox.completed = []
            self._has_parcel.set()

    async def run(self) -> None:
        try:
            while True:
                await self._has_parcel.wait()
                self._has_parcel.clear()
                await self._deliver(self._parcel.take())
                self._on_delivered()
        finally:
            await self._link.close()

    async def _deliver(self, parcel: Outbox) -> None:
        try:
            deferred_ids = await self._link.run(parcel.complete_many())
            self._ledger.settle(parcel, deferred_ids, time.monotonic())
        except DatabaseUnavailable:
            # The worker's own connection can do it, and may be all that the server has room for.
            self._ledger.outbox.extend(parcel)
            self._rest_until = time.monotonic() + _REST
        self._ledger.with_courier -= len(parcel.completed)
