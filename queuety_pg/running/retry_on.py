"""`retry_on`: which of a handler's exceptions are worth another attempt."""

from collections.abc import Sequence

from queuety_pg.values.checks import refuse
from queuety_pg.values.errors import ClaimLost, DatabaseUnavailable, JobTimeout
from queuety_pg.values.outcomes import Retry, Snooze

RetryOn = type[BaseException] | Sequence[type[BaseException]]
ExceptionTypes = tuple[type[BaseException], ...]

# These ask for another attempt themselves, or say nothing about the job.
_ALWAYS = (Retry, Snooze, JobTimeout, ClaimLost, DatabaseUnavailable)


def to_retry_on(handler: str, value: object) -> ExceptionTypes | None:
    if value is None:
        return None
    listed = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in listed):
        refuse(f"handler {handler!r}: retry_on", "a tuple of exception classes", value)
    return (*listed, *_ALWAYS)


def is_retried(error: BaseException, retry_on: ExceptionTypes) -> bool:
    if isinstance(error, BaseExceptionGroup):  # as an asyncio.TaskGroup raises
        return error.split(retry_on)[1] is None
    return isinstance(error, retry_on)
