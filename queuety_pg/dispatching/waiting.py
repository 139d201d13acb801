"""Waiting for a job's result. Polling costs only the waiter; notifying would cost every job."""

import asyncio
import math
import time
from typing import Any

from queuety_pg.database import queries
from queuety_pg.database.connector import Connector
from queuety_pg.values.checks import Duration, to_seconds
from queuety_pg.values.errors import InvalidInput, JobFailed, QueuetyError, ResultLost, WaitTimeout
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
        while (pause := self._pause(state := run(queries.get_result(self._id)))) is not None:
            time.sleep(pause)
        if state and state["status"] == "completed":
            return self._value(state)
        raise self._failure(run(queries.get_job(self._id)), run(queries.last_failure(self._id)))

    async def await_(self) -> Any:
        run = self._connector.arun
        while (pause := self._pause(state := await run(queries.get_result(self._id)))) is not None:
            await asyncio.sleep(pause)
        if state and state["status"] == "completed":
            return self._value(state)
        job = await run(queries.get_job(self._id))
        raise self._failure(job, await run(queries.last_failure(self._id)))

    def _pause(self, state: dict[str, Any] | None) -> float | None:
        """How long to wait before asking again, or None if the job has ended."""
        if state is None:
            raise no_such_job(self._id)
        if state["is_final"]:
            return None
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            status = "without its result" if state["status"] == "completed" else state["status"]
            raise WaitTimeout(f"job {self._id} is still {status} after {self._timeout:g} s")
        return min(max(waited / 10, 0.005), 0.5, self._timeout - waited)

    def _value(self, state: dict[str, Any]) -> Any:
        if state["loss"] == "dropped":
            raise ResultLost(f"the result of job {self._id} was not stored: {state['reason']}")
        return state["value"]

    def _failure(self, job: JobRecord | None, last: dict[str, str] | None) -> QueuetyError:
        if job is None:
            return no_such_job(self._id)
        if last and job.status != "cancelled":
            error = JobFailed(last["type"], last["message"], last["traceback"])
        else:
            error = JobFailed("Cancelled", f"job {job.id} was cancelled", "")
        error.job = job
        return error
