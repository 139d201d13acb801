"""Everything that queuety-pg raises."""

from queuety_pg.values.records import JobRecord


class QueuetyError(Exception):
    """The base of every error from queuety-pg."""


class InvalidInput(QueuetyError, ValueError):
    """A name, option, setting or payload was refused, and nothing was written."""


class DatabaseUnavailable(QueuetyError):
    """The database could not be reached, or could not serve the call just now."""


class TransientError(DatabaseUnavailable):
    """The database is up, but the call met something that passes, such as a deadlock."""


class SchemaError(QueuetyError):
    """The database lacks queuety-pg's schema, or has a version that this release cannot use."""


class ClaimLost(QueuetyError):
    """The attempt has lost its job: it timed out, was cancelled or went to another worker."""


class JobTimeout(QueuetyError):
    """An attempt ran past its time limit."""


class WorkerLost(QueuetyError):
    """A worker died or fell silent, and its jobs were taken back."""


class RemoteError(QueuetyError):
    """Stands in for an exception that was raised in another process."""

    def __init__(self, type_name: str, message: str, traceback: str) -> None:
        super().__init__(type_name, message, traceback)
        self.type_name = type_name
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}" if self.message else self.type_name


class JobFailed(RemoteError):
    """The job that was waited for ended buried or cancelled."""

    job: JobRecord
    step: str | None = None  # the name of the `run` that raised it, if one did


class WaitTimeout(QueuetyError, TimeoutError):
    """The job that was waited for did not finish in time. It is still queued or running."""


class ResultLost(QueuetyError):
    """The job completed, but what its handler returned was not stored whole."""


class SignalTimeout(QueuetyError):
    """No signal was committed before the deadline of a `receive`."""
