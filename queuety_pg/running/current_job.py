"""The job that is running, as its handler and middleware see it."""

from typing import Any

import msgspec

from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.transaction import JobTransaction
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.payloads import encode_anything

_MAX_PROGRESS_BYTES = 64 * 1024


class CurrentJob:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.id = attempt.id
        self.handler = attempt.handler
        self.queue = attempt.queue
        self.attempt = attempt.number
        self.max_attempts = attempt.max_attempts

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id} {self.handler!r}, attempt {self.attempt}>"

    @property
    def payload(self) -> Any:
        return msgspec.json.decode(self._attempt.payload)

    @property
    def batch_id(self) -> int | None:
        """The tracked batch that this job belongs to, or is a callback of."""
        return self._attempt.batch_id or self._attempt.option("callback_of")

    def progress(self, value: object) -> None:
        """Stores any JSON value as the job's `progress`. It does not block; the latest one wins."""
        encoded = encode_anything(value, _MAX_PROGRESS_BYTES)
        self._attempt.host.report_progress(self._attempt, encoded)

    def transaction(self) -> JobTransaction:
        """For `with` or `async with`: a psycopg connection whose commit also completes this job."""
        return JobTransaction(self._attempt)


def current_job() -> CurrentJob:
    attempt = running_attempt.get(None)
    if attempt is None:
        raise QueuetyError("current_job() was called outside a job; call it from a handler")
    return CurrentJob(attempt)
