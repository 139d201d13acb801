"""Steps and waits as the database describes them, and the values that they store."""

from typing import Generic, Literal, NoReturn, TypeVar

import msgspec

from queuety_pg.values.encoding import Fault, encode
from queuety_pg.values.errors import InvalidInput

R = TypeVar("R", covariant=True)
Kind = Literal["step", "transaction", "sleep", "receive", "run"]

MAX_VALUE_BYTES = 1024 * 1024  # as queuety.most_value_bytes()
MAX_WAITS = 1000  # as queuety.most_waits()


class Suspended(BaseException):
    """Unwinds a handler whose job has to wait. `except Exception` does not catch it."""


class Returning(Generic[R]):
    """A prepared job, of which type checkers know the result."""


class StepError(msgspec.Struct):
    """How a wait ended, if not with a value. All but `type` are about the child of a run."""

    type: Literal["SignalTimeout", "JobFailed", "ResultLost"]
    job_id: int | None = None
    status: str | None = None
    handler: str | None = None
    last_error: str | None = None
    failure: dict[str, str | None] | None = None
    reason: str | None = None


class Outcome(msgspec.Struct):
    """A step as it is stored, or the answer to a request to store it."""

    state: Literal["finished", "waiting", "deferred", "lost", "refused", "needs_jobs", "working"]
    name: str | None = None  # missing if the step was stored just now, as it was sent
    kind: Kind | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: StepError | None = None
    is_large: bool | None = None  # if so, the result has to be read by itself
    order: tuple[int, int] | None = None  # if it has ended: when, in microseconds, and its number
    ends_at: int | None = None  # if not: from when it can, in microseconds, if that is known
    max_attempts: int | None = None
    message: str | None = None


class OutcomePage(msgspec.Struct):
    steps: list[Outcome]
    next: str | None = None


class ValuePage(msgspec.Struct):
    values: list[msgspec.Raw]
    next: int | None = None


def encode_whole(what: str, value: object) -> msgspec.Raw:
    """A step's or a signal's value as JSON, unless it is too large or would come back changed."""

    def refuse(fault: Fault) -> NoReturn:
        raise InvalidInput(f"{what} cannot be stored whole: it has {fault.what}; {fault.remedy}")

    data = encode(value, refuse)
    if len(data) > MAX_VALUE_BYTES:
        raise InvalidInput(
            f"{what} is too large: it must be at most 1 MiB, got {len(data)} bytes; store the data"
            " elsewhere, and use its id"
        )
    return msgspec.Raw(data)
