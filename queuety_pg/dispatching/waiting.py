"""Waiting for a job's result. Polling costs only the waiter; notifying would cost every job."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.connector import Connector
from queuety_pg.values.checks import Duration, to_seconds
from queuety_pg.values.errors import InvalidInput, JobFailed, QueuetyError, WaitTimeout
from queuety_pg.values.records import JobRecord
from queuety_pg.values.results import ResultState, result_lost

ResultDecoder = Callable[[msgspec.Raw, str], Any]  # takes a result's JSON and its job's handler


def no_such_job(id: int) -> InvalidInput:
    return InvalidInput(f"there is no job {id}; it may be uncommitted, or have been purged")


class Waiter:
    def __init__(
        self,
        connector: Connector,
        id: int,
        timeout: Duration | None,
        decode: ResultDecoder | None = None,
    ) -> None:
        """With `decode`, any result that is not whole raises ResultLost. Without it, only one that
        was dropped does."""
        self._decode = decode
        self._connector = connector
        self._id = id
        self._timeout = math.inf if timeout is None else to_seconds("timeout", timeout)
        self._began = time.monotonic()

    def wait(self) -> Any:
        run = self._connector.run
        while (pause := self._pause(state := run(queries.get_result(self._id)))) is not None:
            time.sleep(pause)
        if state and state.status == "completed":
            return self._value(state)
        raise self._failure(run(queries.get_job(self._id)), run(queries.last_failure(self._id)))

    async def await_(self) -> Any:
        run = self._connector.arun
        while (pause := self._pause(state := await run(queries.get_result(self._id)))) is not None:
            await asyncio.sleep(pause)
        if state and state.status == "completed":
            return self._value(state)
        job = await run(queries.get_job(self._id))
        raise self._failure(job, await run(queries.last_failure(self._id)))

    def _pause(self, state: ResultState | None) -> float | None:
        """How long to wait before asking again, or None if the job has ended."""
        if state is None:
            raise no_such_job(self._id)
        if state.is_final:
            return None
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            status = "without its result" if state.status == "completed" else state.status
            raise WaitTimeout(f"job {self._id} is still {status} after {self._timeout:g} s")
        return min(max(waited / 10, 0.005), 0.5, self._timeout - waited)

    def _value(self, state: ResultState) -> Any:
        if state.loss and (self._decode or state.loss == "dropped"):
            raise result_lost(self._id, state.loss, state.reason)
        if self._decode:
            return self._decode(state.value, state.handler)
        return msgspec.json.decode(state.value)

    def _failure(self, job: JobRecord | None, last: dict[str, str] | None) -> QueuetyError:
        if job is None:
            return no_such_job(self._id)
        if last and job.status != "cancelled":
            error = JobFailed(last["type"], last["message"], last["traceback"])
        else:
            why = f" ({job.last_error})" if _says_why_it_was_cancelled(job, last) else ""
            error = JobFailed("Cancelled", f"job {job.id} was cancelled{why}", "")
        error.job = job
        return error


def _says_why_it_was_cancelled(job: JobRecord, last: dict[str, str] | None) -> bool:
    """Unless the cancellation wrote a `last_error`, that is still the last failed attempt's."""
    of_attempt = last and ": ".join(filter(None, (last["type"], last["message"])))
    return job.last_error not in (None, of_attempt)
