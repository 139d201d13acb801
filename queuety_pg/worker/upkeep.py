"""What is done on workers' behalf, out of reach of their handlers: heartbeats and housekeeping."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

from queuety_pg import schema
from queuety_pg.app import Queuety
from queuety_pg.calls import Call, array
from queuety_pg.errors import DatabaseUnavailable
from queuety_pg.logs import logger
from queuety_pg.worker.link import Link
from queuety_pg.worker.ticker import advance_due_schedules, keep_schedules


class Upkeep:
    def __init__(
        self,
        app: Queuety,
        queues: list[str] | None,
        worker_ids: Callable[[], list[int]],
        on_lost: Callable[[int], None],
    ) -> None:
        self._app = app
        self._settings = app._settings
        self._queues = queues
        self._worker_ids = worker_ids
        self._on_lost = on_lost
        self._interval = min(self._settings.stale_timeout / 4, 2)
        # A silent connection must be given up on while there is still time to renew the lease.
        patience = min(max(self._settings.stale_timeout / 4, 1), 5)
        self.link = Link(self._settings.dsn, "supervisor", patience)
        self._last_beat = time.monotonic()
        self._reachable_since = -math.inf

    async def prepare(self) -> None:
        """Fails, rather than waits, if the database or its schema is not there."""
        schema.check_compatible(await self.link.run(schema.installed_version))
        for call in self._app._publications():
            await self.link.insist(call)
        await self._beat()
        await advance_due_schedules(self.link)  # before the first claim, for `flush` to find

    async def run(self) -> None:
        duties = [
            self._keep_beating(),
            self._keep_house(),
            self._warn_of_unknown_handlers(),
            keep_schedules(self.link, self._settings.poll_interval),
        ]
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def retire(
        self, worker_id: int, suspects: list[int], overdue: list[int], cause: str = "ended"
    ) -> int:
        """Takes back the jobs of a worker that has ended, and returns how many."""
        parameters = [worker_id, array(suspects), array(overdue), cause]
        return await self.link.insist(Call("queuety.retire_worker(%s, %s, %s, %s)", parameters))

    def silence(self) -> float:
        return time.monotonic() - self._last_beat

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._interval)
            await self._beat()

    async def _beat(self) -> None:
        while True:
            try:
                reply = await self.link.run(self._heartbeat())
                break
            except DatabaseUnavailable as error:
                await asyncio.sleep(min(self.link.note_failure(error), self._interval))
        now = time.monotonic()
        if self._has_been_out_of_touch(now):
            self._reachable_since = now
        self._last_beat = now
        if reply["recovered"]:
            logger.warning("recovered %d job(s) from workers that went silent", reply["recovered"])
        for worker_id in reply["lost"]:
            self._on_lost(worker_id)

    def _heartbeat(self) -> Call[dict[str, Any]]:
        # If we could not reach the database, others may not have either.
        now = time.monotonic()
        reachable_for = 0 if self._has_been_out_of_touch(now) else now - self._reachable_since
        parameters = [
            array(self._worker_ids()),
            None if reachable_for == math.inf else reachable_for,
        ]
        return Call("queuety.heartbeat(%s, make_interval(secs => %s))", parameters)

    def _has_been_out_of_touch(self, now: float) -> bool:
        return now - self._last_beat > 2 * self._interval

    async def _keep_house(self) -> None:
        while True:
            pause = await self.link.insist(Call[float]("queuety.maintain()"))
            schema.check_compatible(await self.link.insist(schema.installed_version))
            await asyncio.sleep(pause)

    async def _warn_of_unknown_handlers(self) -> None:
        known = set(self._app._worker_handlers())
        call = Call[list[dict[str, str]]](
            "ARRAY(SELECT queuety.waiting_handlers(%s))", [self._queues]
        )
        while True:
            for waiting in await self.link.insist(call):
                if waiting["handler"] not in known:
                    known.add(waiting["handler"])
                    logger.warning(
                        "queue %s has jobs for unknown handler %s; they stay pending until a worker"
                        " that has it starts",
                        waiting["queue"],
                        waiting["handler"],
                    )
            await asyncio.sleep(min(max(self._settings.poll_interval, 1), 15))
