"""Keeps a worker's publication in force for as long as the worker lives."""

import asyncio
from collections.abc import Callable

from queuety_pg.database import queries
from queuety_pg.database.publication import PAUSE_WHILE_BUSY, Publication
from queuety_pg.worker.connection import WorkerConnection


class Publisher:
    def __init__(
        self,
        publication: Publication,
        connection: WorkerConnection,
        stale_timeout: float,
        reachable_for: Callable[[], float | None],
    ) -> None:
        self._publication = publication
        self._run = connection.run_with_retries
        # With a quarter of the stale timeout for another worker to notice, that one's settings
        # return within a whole one.
        self._lease = 0.7 * stale_timeout
        self._reachable_for = reachable_for
        self._id: int | None = None

    async def keep_in_force(self) -> None:
        """Also restores what other workers have overridden, once those have gone."""
        state = "more"
        while state != "done":
            while not await self._renew(self._lease):
                await self._declare()
            state = await self._apply()

    async def withdraw(self) -> None:
        if await self._renew(0):
            while await self._apply() != "done":
                pass

    async def _renew(self, lease: float) -> bool:
        return self._id is not None and await self._run(queries.renew_publication(self._id, lease))

    async def _declare(self) -> None:
        self._id = await self._run(queries.begin_publication(self._lease, self._id))
        for call in self._publication.declarations(self._id):
            await self._run(call)
            if not await self._renew(self._lease):
                return

    async def _apply(self) -> str:
        state = await self._run(queries.apply_declarations(self._reachable_for()))
        await asyncio.sleep(PAUSE_WHILE_BUSY if state == "busy" else 0)
        return state
