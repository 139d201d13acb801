"""Heartbeats, retention and schedules. They run where no handler can hold them up."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from queuety_pg.database import queries, schema
from queuety_pg.logs import logger
from queuety_pg.values.errors import DatabaseUnavailable, QueuetyError
from queuety_pg.worker.connection import WorkerConnection
from queuety_pg.worker.publisher import Publisher
from queuety_pg.worker.scheduler import advance_due_schedules, run_scheduler
from queuety_pg.worker.spec import WorkerSpec

_PAUSE_AFTER_REFUSAL = 15.0
_TIME_TO_WITHDRAW = 1.0


class Maintenance:
    def __init__(
        self, spec: WorkerSpec, worker_ids: Callable[[], list[int]], on_lost: Callable[[int], None]
    ) -> None:
        """`on_lost` is given the id of a worker whose lease has run out."""
        self._spec = spec
        self._worker_ids = worker_ids
        self._on_lost = on_lost
        self._interval = min(spec.settings.stale_timeout / 4, 2)
        self._warning_interval = min(max(spec.settings.poll_interval, 1), 15)
        # A silent connection must be given up on while there is still time to renew the lease.
        timeout = min(max(spec.settings.stale_timeout / 4, 1), 5)
        # Each duty may wait for a lock in turn, and a heartbeat waits for all of them.
        self.connection = WorkerConnection(spec.settings.dsn, "supervisor", timeout, timeout / 8)
        self._publisher = Publisher(
            spec.publication, self.connection, spec.settings.stale_timeout, self._reachable_for
        )
        self._last_heartbeat = time.monotonic()
        self._reachable_since = -math.inf

    async def prepare(self) -> None:
        """Fails, rather than waits, if the database or its schema is not there."""
        schema.check_compatible(await self.connection.run(queries.schema_version()))
        await self._publisher.keep_in_force()
        while await self._send_heartbeat():
            pass
        await advance_due_schedules(self.connection)  # before the first claim, for `flush` to find

    async def run(self) -> None:
        duties = [
            self._send_heartbeats(),
            self._apply_retention(),
            self._keep_published(),
            self._warn_of_unknown_handlers(),
            self._warn_of_undeclared_schedules(),
            run_scheduler(self.connection, self._spec.settings.poll_interval),
        ]
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def close(self) -> None:
        with suppress(TimeoutError, QueuetyError):  # the publication then ends with its lease
            await asyncio.wait_for(self._publisher.withdraw(), _TIME_TO_WITHDRAW)
        await self.connection.close()

    def seconds_since_heartbeat(self) -> float:
        return time.monotonic() - self._last_heartbeat

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._interval)
            while await self._send_heartbeat():  # one call recovers only so many jobs
                pass

    async def _send_heartbeat(self) -> int:
        """Returns how many jobs of other workers it has recovered."""
        while True:
            try:
                call = queries.heartbeat(self._worker_ids(), self._reachable_for())
                reply = await self.connection.run(call)
                break
            except DatabaseUnavailable as error:
                await asyncio.sleep(min(self.connection.note_failure(error), self._interval))
        if self._has_missed_heartbeats():
            self._reachable_since = time.monotonic()
        self._last_heartbeat = time.monotonic()
        if reply["recovered"]:
            logger.warning("recovered %d job(s) from workers that went silent", reply["recovered"])
        for worker_id in reply["lost"]:
            self._on_lost(worker_id)
        return int(reply["recovered"])

    def _reachable_for(self) -> float | None:
        """The time since our last outage, if there was one. Other workers may have had it too."""
        seconds = 0 if self._has_missed_heartbeats() else time.monotonic() - self._reachable_since
        return None if seconds == math.inf else seconds

    def _has_missed_heartbeats(self) -> bool:
        return self.seconds_since_heartbeat() > 2 * self._interval

    async def _keep_published(self) -> None:
        while True:
            await asyncio.sleep(self._interval)
            await self._publisher.keep_in_force()

    async def _apply_retention(self) -> None:
        run, logged = self.connection.run_with_retries, None
        while True:
            try:
                pause, logged = await run(queries.maintain()), None
            except QueuetyError as error:  # jobs can run without it, so the worker goes on
                if str(error) != logged:
                    logger.error("finished jobs are not being deleted: %s", error)
                pause, logged = _PAUSE_AFTER_REFUSAL, str(error)
            schema.check_compatible(await run(queries.schema_version()))
            await asyncio.sleep(pause)

    async def _warn_of_unknown_handlers(self) -> None:
        known = set(self._spec.handlers)
        call = queries.waiting_handlers(self._spec.options.queues)
        while True:
            began = time.monotonic()
            for waiting in await self.connection.run_with_retries(call):
                if waiting["handler"] not in known:
                    known.add(waiting["handler"])
                    logger.warning(
                        "queue %s has jobs for unknown handler %s; they stay pending until a worker"
                        " that has it starts",
                        waiting["queue"],
                        waiting["handler"],
                    )
            # With many tenants the call reads thousands of lanes, so it is made less often.
            took = time.monotonic() - began
            await asyncio.sleep(max(self._warning_interval, min(100 * took, 60)))

    async def _warn_of_undeclared_schedules(self) -> None:
        run = self.connection.run_with_retries
        named: list[str] = []
        checked_with = None
        while True:
            if (fingerprint := await run(queries.schedules_fingerprint())) != checked_with:
                undeclared, checked_with = await run(queries.undeclared_schedules()), fingerprint
                for name in sorted(set(undeclared) - set(named)):
                    logger.warning(
                        "schedule %s still ticks, but no live worker declares it; if it was renamed"
                        " or deleted, run `queuety-pg migrate --app ... --prune`",
                        name,
                    )
                named = undeclared
            await asyncio.sleep(self._warning_interval)
