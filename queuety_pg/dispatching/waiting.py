"""Waiting for a job's result. Polling costs only the waiter; notifying would cost every job."""

import asyncio
import math
import time
from typing import Any

from queuety_pg.database import queries
from queuety_pg.database.connector import Connector
from queuety_pg.values.checks import Duration, to_seconds
from queuety_pg.values.errors import InvalidInput, JobFailed, WaitTimeout
from queuety_pg.values.records import JobRecord


def no_such_job(id: int) -> InvalidInput:
    return InvalidInput(f"there is no job {id}; it may be uncommitted, or have been purged")


class Waiter:
    def __init__(self, connector: Connector, id: int, timeout: Duration | None) -> None:
        self._connector = connector
        self._id = id
        self._timeout = math.inf if timeout is None else to_seconds("timeout", timeout)
        self._began = time.monotonic()

    def wait(self) -> Any:
        run = self._connector.run
        while (job := run(queries.get_job(self._id))) is None or job.finished_at is None:
            time.sleep(self._next_pause(job))
        if job.status == "completed":
            return job.result
        last = run(queries.last_failure(job.id)) if job.status == "buried" else None
        raise _failure(job, last)

    async def await_(self) -> Any:
        run = self._connector.arun
        while (job := await run(queries.get_job(self._id))) is None or job.finished_at is None:
            await asyncio.sleep(self._next_pause(job))
        if job.status == "completed":
            return job.result
        last = await run(queries.last_failure(job.id)) if job.status == "buried" else None
        raise _failure(job, last)

    def _next_pause(self, job: JobRecord | None) -> float:
        if job is None:
            raise no_such_job(self._id)
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            raise WaitTimeout(f"job {job.id} is still {job.status} after {self._timeout:g} s")
        return min(max(waited / 10, 0.005), 0.5, self._timeout - waited)


def _failure(job: JobRecord, last: dict[str, str] | None) -> JobFailed:
    if last:
        error = JobFailed(last["type"], last["message"], last["traceback"])
    else:
        error = JobFailed("Cancelled", f"job {job.id} was cancelled", "")
    error.job = job
    return error
