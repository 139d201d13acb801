"""One execution of a job, from its claim to its report."""

import math
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from queuety_pg.errors import JobTimeout

if TYPE_CHECKING:
    from queuety_pg.app import Queuety
    from queuety_pg.transaction import TransactionPools


class Host(Protocol):
    """What a running job needs from whatever runs it."""

    app: "Queuety"
    transaction_pools: "TransactionPools"

    def report_progress(self, attempt: "Attempt", value: msgspec.Raw) -> None: ...
    def move_deadline(self, attempt: "Attempt") -> None: ...


class Attempt(msgspec.Struct, array_like=True, eq=False):
    # As `queuety.exchange` lists a job. Its JSON stays undecoded until the job runs, so that one
    # odd value cannot spoil a whole claim.
    id: int
    handler: str
    queue: str
    number: int
    max_attempts: int
    timeout: float | None
    losses: int
    batch_id: int | None
    options: msgspec.Raw
    payload: msgspec.Raw

    claim: int = 0  # 0 for a job that is run inline, without a row
    host: Any = None
    claimed_at: float = 0.0  # these three by the monotonic clock
    started_at: float = 0.0
    deadline: float = math.inf
    time_limit: float = math.inf
    seconds: float = 0.0
    result: Any = None  # as JSON
    error: Any = None
    failure: Any = None  # the error, described for the database
    verdict: Any = None  # why it was told to stop; it outweighs the result and the error
    hook_error: Any = None  # for a hook: the exception that buried its job
    is_committed: bool = False  # completed by its handler's own transaction
    is_logged: bool = False

    def option(self, name: str) -> Any:
        return (msgspec.json.decode(self.options) or {}).get(name)

    def timed_out(self) -> JobTimeout:
        return JobTimeout(f"the job ran past its limit of {self.time_limit:g} s")


running_attempt: ContextVar[Attempt] = ContextVar("queuety_attempt")
