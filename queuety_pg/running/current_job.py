"""The job that is running, as its handler and middleware see it."""

import functools
from datetime import UTC, datetime
from typing import Any, TypeVar, overload

import msgspec

from queuety_pg.database.result_reader import ResultReader
from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.steps.methods import StepMethods
from queuety_pg.running.steps.turn import enclosing_step
from queuety_pg.running.transaction import JobTransaction
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.results import encode_progress

T = TypeVar("T")


class CurrentJob(StepMethods):
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.id = attempt.id
        self.handler = attempt.handler
        self.queue = attempt.queue

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id} {self.handler!r}, attempt {self.attempt}>"

    @property
    def attempt(self) -> int:
        """It counts from 1, and starts from there again whenever a step is stored."""
        return self._attempt.number

    @property
    def max_attempts(self) -> int:
        return self._attempt.max_attempts

    @property
    def payload(self) -> Any:
        return msgspec.json.decode(self._attempt.payload)

    @property
    def batch_id(self) -> int | None:
        """The tracked batch that this job belongs to, or is a callback of."""
        return self._attempt.batch_id or self._attempt.option("callback_of")

    @property
    def created_at(self) -> datetime:
        """When the job was dispatched."""
        return self._attempt.created_at.astimezone(UTC)

    @property
    def snoozes(self) -> int:
        """How often `Snooze` has put this job back, whether its handler or middleware raised it."""
        return self._attempt.option("snoozes") or 0

    def progress(self, value: object) -> None:
        """Stores any JSON value as the job's `progress`. It does not block; the latest one wins."""
        encoded, reason = encode_progress(value)
        if reason:
            _warn_of_progress(self.id, self.handler, reason)
        self._attempt.host.report_progress(self._attempt, encoded)

    @overload
    def parent_results(self, annotation: type[T], /) -> list[T]: ...
    @overload
    def parent_results(self, annotation: object = ..., /) -> list[Any]: ...
    def parent_results(self, annotation: object = Any, /) -> list[Any]:
        """The results of the jobs in its `after`, in that order, or of a chain's link before it.

        They come as plain JSON, or as the annotation. Raises ResultLost for one that is not whole.
        """
        return self._parents(annotation).read() if self._attempt.has_row else []

    @overload
    async def aparent_results(self, annotation: type[T], /) -> list[T]: ...
    @overload
    async def aparent_results(self, annotation: object = ..., /) -> list[Any]: ...
    async def aparent_results(self, annotation: object = Any, /) -> list[Any]:
        return await self._parents(annotation).aread() if self._attempt.has_row else []

    def _parents(self, annotation: object) -> ResultReader:
        return ResultReader.of_parents(self._attempt.host.connector, self.id, annotation)

    def transaction(self) -> JobTransaction:
        """For `with` or `async with`: a psycopg connection whose commit also completes this job."""
        if self._attempt.steps and (step := enclosing_step(self._attempt)):
            raise QueuetyError(
                f"transaction() completes the job, so it cannot be inside step {step.name!r}; use"
                " transaction_step()"
            )
        return JobTransaction(self._attempt)

    def set_result(self, value: object) -> None:
        """Inside `transaction()`: commits the job's result with it. A rollback forgets it."""
        if self._attempt.transaction is None:
            raise QueuetyError(
                "set_result() must be called inside `with current_job().transaction()`;"
                " elsewhere, return the result"
            )
        self._attempt.transaction.set_result(value)


@functools.lru_cache(maxsize=1000)  # once for each job, although progress() is called in loops
def _warn_of_progress(job_id: int, handler: str, reason: str) -> None:
    logger.warning(
        "job %s (%s): its progress is not stored whole, as it has %s",
        *(job_id, handler, reason),
        extra={"job_id": job_id, "handler": handler},
    )


def current_job() -> CurrentJob:
    attempt = running_attempt.get(None)
    if attempt is None:
        raise QueuetyError("current_job() was called outside a job; call it from a handler")
    return CurrentJob(attempt)
