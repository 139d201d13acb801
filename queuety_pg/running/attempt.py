"""One execution of a job, from its claim to its report."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.database.transaction_pools import TransactionPools
from queuety_pg.logs import Labels, label_records_from
from queuety_pg.values.errors import ClaimLost, JobFailed, JobTimeout
from queuety_pg.values.outcomes import Bury
from queuety_pg.values.steps import Outcome

T = TypeVar("T")
Branch = asyncio.Task[Any] | threading.Thread


class Children(NamedTuple):
    """The jobs of a `run`."""

    is_list: bool
    encode: Callable[[], str]  # gives their items as JSON, which a replay does not need
    decoders: list[Callable[[msgspec.Raw], Any]]  # of their results


class Host:
    """What an attempt may ask of whoever runs it. Workers and drain() extend it."""

    patience = 0.0  # for how many seconds a step waits out an outage, or a lock on its job
    to_children: Callable[[Any], Children]  # of a host whose attempts have rows

    def __init__(self, connector: Connector, concurrency: int = 1) -> None:
        self.connector = connector
        self.transaction_pools = TransactionPools(connector, concurrency)
        label_records_from(_labels_of_running_attempt)

    def report_progress(self, attempt: "Attempt", value: msgspec.Raw) -> None:
        """Under dispatch_sync there is no row to store it in."""

    def move_deadline(self, attempt: "Attempt", deadline: float) -> None:
        """Only a worker enforces timeouts, so that elsewhere a handler can be stepped through."""

    def store_step(self, attempt: "Attempt", entry: queries.Row) -> Outcome:
        return self.call_for_steps(queries.store_steps([entry]))[0]

    async def astore_step(self, attempt: "Attempt", entry: queries.Row) -> Outcome:
        async with attempt.steps.lock("call"):
            return (await self.acall_for_steps(queries.store_steps([entry])))[0]

    def call_for_steps(self, call: Call[T]) -> T:
        """It commits at once, whatever transaction the handler has open."""
        return self.connector.run(call)

    async def acall_for_steps(self, call: Call[T]) -> T:
        return await self.connector.arun(call)

    def main_branch(self, attempt: "Attempt") -> Branch:
        """The task or the thread that runs its handler. Only attempts that have rows ask."""
        raise NotImplementedError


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
    steps: Any = None  # its Journal, once its handler has called a step or a wait
    first_steps: Any = None  # a page of its job's stored steps that came with the claim, as JSON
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
    has_returned: bool = False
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

    @property
    def is_running(self) -> bool:
        """In a worker, this lasts until what a failed attempt has left running has ended too."""
        return not self.has_returned if self.slot is None else self.slot.attempt is self

    def labels(self) -> Labels | None:
        """For what its code logs. A thread or a task that outlives it may be working for any job.

        What a job runs with dispatch_sync is a part of that job.
        """
        if not self.has_row and self.caller and (labels := self.caller.labels()):
            return labels  # type: ignore[no-any-return]
        return (self.id, self.handler, self.number) if self.is_running else None

    def as_extra(self) -> dict[str, object]:
        """For the library's own lines about it."""
        return {
            "job_id": self.id,
            "handler": self.handler,
            "attempt": self.number,
            "queue": self.queue,
        }

    def is_buried_by(self, error: BaseException | None) -> bool:
        return self.is_last or self.gives_up_on(error)

    def gives_up_on(self, error: BaseException | None) -> bool:
        """Whether the error buries the job, however many attempts it has left."""
        is_refused = self.refuses_retry and error is self.error
        return isinstance(error, Bury) or is_refused or bool(self.steps and failed_runs(error))

    def is_suspended_by(self, error: BaseException | None) -> bool:
        """Whether its job is to wait, if the handler ends with this error or with none."""
        return self.steps is not None and self.stop_reason is None and self.steps.suspends(error)

    def check_running(self) -> None:
        """For what must not be committed once the attempt is past its time, or told to stop."""
        if time.monotonic() > self.deadline:
            raise self.timed_out()
        if self.stop_reason is not None:
            raise ClaimLost(f"job {self.id} was told to stop, so nothing more of it is committed")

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


def failed_runs(error: BaseException | None) -> list[str]:
    """The names of the runs whose JobFailed this error is or, as a group, holds."""
    if isinstance(error, BaseExceptionGroup):
        return [name for each in error.exceptions for name in failed_runs(each)]
    return [error.step] if isinstance(error, JobFailed) and error.step else []


running_attempt: ContextVar[Attempt] = ContextVar("queuety_attempt")


def _labels_of_running_attempt() -> Labels | None:
    attempt = running_attempt.get(None)
    return attempt.labels() if attempt else None
