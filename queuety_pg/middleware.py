"""Built-in middleware. Its state is in the database, so every worker shares it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.values.checks import Duration, to_count, to_name, to_span
from queuety_pg.values.errors import DatabaseUnavailable
from queuety_pg.values.outcomes import Bury, Snooze

__all__ = ["RateLimited", "ThrottlesExceptions", "Timeout", "UniqueJob", "WithoutOverlapping"]

T = TypeVar("T")
Next = Callable[[Any], Any]


class RateLimited:
    """Lets at most `max` of the handler's jobs through in any `window` seconds."""

    def __init__(self, max: int, window: Duration) -> None:
        self.max = to_count("max", max)
        self.window = to_span("window", window)

    def handle(self, job: Any, next: Next) -> Any:
        attempt = running_attempt.get()
        call = queries.pass_rate_limit(attempt.id, attempt.claim, self.max, self.window)
        if wait := _ask(attempt, call):
            raise Snooze(wait)
        return next(job)


class Timeout:
    """Limits what it wraps. It replaces the worker's default, and can shorten a job's own."""

    def __init__(self, seconds: Duration) -> None:
        self.seconds = to_span("seconds", seconds)

    def handle(self, job: Any, next: Next) -> Any:
        attempt = running_attempt.get()
        outer = (attempt.deadline, attempt.time_limit, attempt.timeout)
        began = time.monotonic()
        inner = (began + self.seconds, self.seconds, self.seconds)
        replaces_default = attempt.timeout is None
        _set_limit(attempt, *(inner if replaces_default else min(inner, outer)))
        try:
            return next(job)
        finally:
            now = time.monotonic()
            # After an overrun the deadline stays, for the worker to see.
            if now <= attempt.deadline:
                deadline = outer[0] + (now - began if replaces_default else 0)
                if attempt.steps and attempt.steps.advanced_at > began:  # that restarts every limit
                    deadline = (now if replaces_default else attempt.steps.advanced_at) + outer[1]
                _set_limit(attempt, deadline, *outer[1:])


class ThrottlesExceptions:
    """Holds a handler's jobs back while `max_attempts` of them have raised in `decay_minutes`."""

    def __init__(self, max_attempts: int = 10, decay_minutes: float = 10) -> None:
        self.max_attempts = to_count("max_attempts", max_attempts)
        self.decay_minutes = to_span("decay_minutes", decay_minutes)

    def handle(self, job: Any, next: Next) -> Any:
        attempt, seconds = running_attempt.get(), self.decay_minutes * 60
        call = queries.throttle_wait(attempt.handler, self.max_attempts, seconds)
        if wait := _ask(attempt, call):
            raise Snooze(wait)
        try:
            return next(job)
        except (Snooze, Bury):
            raise
        except Exception as error:
            if not attempt.is_suspended_by(error):
                _tell(attempt, queries.count_exception(attempt.handler, seconds))
            raise


class WithoutOverlapping:
    """Runs one job with this key at a time.

    Another is put back until the key is free, and tries again after `release_after` at the latest.
    """

    def __init__(self, key: str | int, release_after: Duration = 300) -> None:
        self.key = _to_key(key)
        self.release_after = to_span("release_after", release_after)

    def handle(self, job: Any, next: Next) -> Any:
        attempt = running_attempt.get()
        if not _ask(attempt, queries.try_lock(attempt.id, attempt.claim, self.key, wait=True)):
            raise Snooze(self.release_after)
        return _run_and_unlock(attempt, self.key, job, next)


class UniqueJob:
    """Skips a job while another with this key runs. The key defaults to the handler's name.

    A job that has steps is half done, so it is put back instead.
    """

    def __init__(self, key: str | int | None = None) -> None:
        self.key = None if key is None else _to_key(key)

    def handle(self, job: Any, next: Next) -> Any:
        attempt = running_attempt.get()
        key = self.key or attempt.handler
        if not _ask(attempt, queries.try_lock(attempt.id, attempt.claim, key, wait=False)):
            if attempt.option("has_steps"):
                raise Snooze(1)
            return None
        return _run_and_unlock(attempt, key, job, next)


def _to_key(key: str | int) -> str:
    return to_name("key", str(key) if isinstance(key, int) else key)


def _set_limit(attempt: Attempt, deadline: float, time_limit: float, timeout: float | None) -> None:
    attempt.time_limit, attempt.timeout = time_limit, timeout
    attempt.host.move_deadline(attempt, deadline)


def _run_and_unlock(attempt: Attempt, key: str, job: Any, next: Next) -> Any:
    try:
        return next(job)
    finally:
        _tell(attempt, queries.unlock(attempt.id, attempt.claim, key))


def _ask(attempt: Attempt, call: Call[T]) -> T:
    try:
        return attempt.host.connector.run(call)
    except DatabaseUnavailable:
        raise Snooze(1) from None  # the handler has not run, so this costs it no attempt


def _tell(attempt: Attempt, call: Call[object]) -> None:
    """For after the handler has run, when an outage must not change the job's outcome."""
    with suppress(DatabaseUnavailable):
        attempt.host.connector.run(call)
