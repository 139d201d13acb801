"""One execution of a job, from its claim to its report."""

import math
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import msgspec

from queuety_pg.database.connector import Connector
from queuety_pg.database.transaction_pools import TransactionPools
from queuety_pg.values.errors import JobTimeout
from queuety_pg.values.outcomes import Bury


class Host:
    """What an attempt may ask of whoever runs it. Workers and drain() extend it."""

    def __init__(self, connector: Connector, concurrency: int = 1) -> None:
        self.connector = connector
        self.transaction_pools = TransactionPools(connector, concurrency)

    def report_progress(self, attempt: "Attempt", value: msgspec.Raw) -> None:
        """Under dispatch_sync there is no row to store it in."""

    def move_deadline(self, attempt: "Attempt", deadline: float) -> None:
        """Only a worker enforces timeouts, so that elsewhere a handler can be stepped through."""


class Attempt(msgspec.Struct, array_like=True, eq=False):
    # These are decoded by position from a job in the reply of `queuety.exchange`. Its options and
    # payload stay JSON until it runs, so that one odd value cannot spoil a whole claim.
    id: int
    handler: str
    queue: str
    number: int = 1
    max_attempts: int = 1
    timeout: float | None = None
    crashes: int = 0  # the protocol's `losses`: how often a process died while running this job
    batch_id: int | None = None
    options: msgspec.Raw = msgspec.Raw(b"null")
    payload: msgspec.Raw = msgspec.Raw(b"null")

    claim: int = 0
    created_at: datetime = None  # type: ignore[assignment]
    host: Host = None  # type: ignore[assignment]
    claimed_at: float = 0.0  # these three are by the monotonic clock
    started_at: float = 0.0
    deadline: float = math.inf
    time_limit: float = math.inf
    seconds: float = 0.0
    result: Any = None  # as JSON
    changes_in_result: Any = None  # its handler's
    loss: Any = None  # for a result that is not whole: the protocol's "loss" and "reason"
    size: int = 0  # the bytes of its payload and its report, once it has ended
    is_final: bool = False  # it has ended by itself, so a shutdown no longer hands it back
    error: BaseException | None = None
    refuses_retry: bool = False  # its handler raised something that `retry_on` does not list
    failure: Any = None  # the error, described for the database
    stop_reason: BaseException | None = None  # why it was told to stop, whatever it did after that
    hook_error: BaseException | None = None  # for a hook: the exception that buried its job
    is_committed: bool = False  # completed by its handler's own transaction
    transaction: Any = None  # the JobTransaction whose block is open
    committed_result: Any = None  # the Result that set_result gave to a transaction that committed
    committed_value: Any = None  # the same, as the handler gave it
    is_logged: bool = False
    caller: Any = None  # the attempt whose handler runs this one, as with dispatch_sync
    slot: Any = None  # where a worker has started it
    owner: Any = None  # of what it has started there; see worker/ownership.py
    start_by: float = math.inf  # its rate window counts on a start by then, or none at all

    @property
    def has_row(self) -> bool:
        """False under dispatch_sync."""
        return self.claim != 0

    @property
    def is_last(self) -> bool:
        return self.number >= self.max_attempts or bool(self.option("retried"))

    def is_buried_by(self, error: BaseException | None) -> bool:
        return self.is_last or self.gives_up_on(error)

    def gives_up_on(self, error: BaseException | None) -> bool:
        """Whether the error buries the job, however many attempts it has left."""
        return isinstance(error, Bury) or (self.refuses_retry and error is self.error)

    def raise_error(self) -> None:
        """Raises the handler's exception, if there was one, as though it had never been caught."""
        error, self.error = self.error, None  # it refers to this attempt through its traceback
        if error is not None:
            context = error.__context__
            try:
                raise error
            finally:  # `raise` has replaced the context with any exception that is being handled
                error.__context__ = context
                del error

    def option(self, name: str) -> Any:
        return (msgspec.json.decode(self.options) or {}).get(name)

    def timed_out(self) -> JobTimeout:
        return JobTimeout(f"the job ran past its limit of {self.time_limit:g} s")


running_attempt: ContextVar[Attempt] = ContextVar("queuety_attempt")
