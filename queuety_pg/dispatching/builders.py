"""Jobs, chains and batches that are put together step by step, and then dispatched once."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from queuety_pg.dispatching.catch import catch_name
from queuety_pg.dispatching.dispatcher import Chain, Dispatcher, OneJob, Request, TrackedBatch
from queuety_pg.dispatching.fate import Fate
from queuety_pg.dispatching.items import (
    FindHandler,
    Item,
    JobTemplate,
    NamedTask,
    Prepared,
    to_later_item,
)
from queuety_pg.values.checks import Duration, refuse, to_name
from queuety_pg.values.errors import InvalidInput, QueuetyError
from queuety_pg.values.options import (
    Backoff,
    OnBurial,
    encode_options,
    require_order_key,
    to_on_burial,
)
from queuety_pg.values.steps import Returning

R = TypeVar("R", bound=Request[int])


class _Builder(Generic[R]):
    def __init__(self, dispatcher: Dispatcher, request: R) -> None:
        self._dispatcher = dispatcher
        self._request = request
        self._id: int | None = None
        self._fate = Fate()
        self._warns_if_dropped = True

    def dispatch(self, *, conn: object | None = None) -> int:
        """Inserts it and returns its id. Only after a rollback does another call insert it anew."""
        self._warns_if_dropped = False
        if self._id is None or self._fate.was_rolled_back(conn):
            self._id = self._dispatcher.send(self._start_afresh(), conn)
        return self._id

    async def adispatch(self, *, conn: object | None = None) -> int:
        """The async form of `dispatch`."""
        self._warns_if_dropped = False
        if self._id is None or await self._fate.awas_rolled_back(conn):
            self._id = await self._dispatcher.asend(self._start_afresh(), conn)
        return self._id

    def _start_afresh(self) -> R:
        self._id = None
        self._fate = self._request.fate = Fate()
        return self._request

    def _edit(self) -> R:
        if self._id is not None:
            raise QueuetyError(f"{self!r} was dispatched already, and can no longer be changed")
        return self._request

    @contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput:
            self._warns_if_dropped = False  # this error says why it was never dispatched
            raise

    def __del__(self) -> None:
        if self._warns_if_dropped:
            message = f"{self!r} was never dispatched; call .dispatch() on it"
            warnings.warn(message, RuntimeWarning, stacklevel=2, source=self)


if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13
    import typing_extensions

    Result = typing_extensions.TypeVar("Result", covariant=True, default=Any)
else:
    Result = TypeVar("Result", covariant=True)


class PendingJob(_Builder[OneJob], Prepared, Returning[Result]):
    _is_wanted = True

    def __repr__(self) -> str:
        return f"<PendingJob {self._request.items[0]['handler']!r}>"

    def _item(self) -> Item:
        return self._edit().items[0]

    def _finished_item(self) -> Item:
        """The order key may be given after `on_burial`, so only now is it known to be missing."""
        if "on_burial" in (item := self._request.items[0]):
            require_order_key(item)
        return item

    def _start_afresh(self) -> OneJob:
        self._finished_item()
        return super()._start_afresh()

    def _set(self, **options: Any) -> Self:
        with self._checking():
            self._item().update(encode_options(options))
        return self

    def on_queue(self, queue: str) -> Self:
        return self._set(queue=queue)

    def with_priority(self, priority: int) -> Self:
        return self._set(priority=priority)

    def delay(self, delay: Duration) -> Self:
        self._item().pop("run_at", None)
        return self._set(delay=delay)

    def run_at(self, time: datetime) -> Self:
        self._item().pop("delay", None)
        return self._set(run_at=time)

    def expires_in(self, span: Duration) -> Self:
        """No attempt is claimed later than this long after the job is first due."""
        self._item().pop("expires_at", None)
        return self._set(expires_in=span)

    def expires_at(self, time: datetime) -> Self:
        """No attempt is claimed after this time."""
        self._item().pop("expires_in", None)
        return self._set(expires_at=time)

    def max_attempts(self, attempts: int) -> Self:
        return self._set(max_attempts=attempts)

    def backoff(self, backoff: Backoff, *, jitter: float | None = None) -> Self:
        return self._set(backoff=backoff, jitter=jitter)

    def timeout(self, timeout: Duration) -> Self:
        return self._set(timeout=timeout)

    def unique(self, key: str | None = None, *, replace: bool = False) -> Self:
        return self._set(unique=True, unique_key=key, replace=replace or None)

    def after(self, *parents: int | Sequence[int]) -> Self:
        """Adds parents: the job waits until all have completed."""
        ids = [id for some in parents for id in (some if isinstance(some, Collection) else [some])]
        return self._set(after=[*self._item().get("after", []), *ids])

    def in_order(self, key: str, *, on_burial: OnBurial | None = None) -> Self:
        """The job runs after the earlier jobs with this key, and before the later ones."""
        with self._checking():
            to_name("order_key", key)  # as an option, None would mean no order at all
        return self._set(order_key=key, on_burial=on_burial)

    def on_burial(self, choice: OnBurial) -> Self:
        """Whether the job holds its order key once it is buried."""
        with self._checking():
            self._item()["on_burial"] = to_on_burial("on_burial", choice)
        return self

    def rate_limit(self, max: int, window: Duration, *, key: str | None = None) -> Self:
        return self._set(rate_limit=(max, window), rate_key=key)

    def rate_cost(self, cost: int) -> Self:
        return self._set(rate_cost=cost)

    def concurrency_group(self, group: str, limit: int | None = None) -> Self:
        return self._set(concurrency_group=group, concurrency_limit=limit)

    def cost_units(self, units: int) -> Self:
        return self._set(cost_units=units)

    def when(self, condition: object) -> "ConditionalJob":
        """If the condition is false, `dispatch` does nothing and returns None."""
        if not condition:
            self._edit()
            self._is_wanted = self._warns_if_dropped = False
        return cast(ConditionalJob, self)

    def unless(self, condition: object) -> "ConditionalJob":
        return self.when(not condition)

    def __queuety_item__(self) -> Item:
        """For the chain, batch or schedule that dispatches this job in its place."""
        self._warns_if_dropped = False
        if not self._is_wanted:
            raise InvalidInput(f"{self!r} was ruled out by when() or unless(); leave it out")
        self._edit()
        return self._finished_item()

    def dispatch(self, *, conn: object | None = None) -> int:
        """Inserts the job and returns its id. Only after a rollback does it insert it again."""
        return super().dispatch(conn=conn) if self._is_wanted else cast(int, None)

    async def adispatch(self, *, conn: object | None = None) -> int:
        """The async form of `dispatch`."""
        return await super().adispatch(conn=conn) if self._is_wanted else cast(int, None)

    id, aid = dispatch, adispatch


class ConditionalJob(PendingJob):
    """How type checkers see a job after `when` or `unless`, whose dispatch alone may give None."""

    if TYPE_CHECKING:

        def dispatch(self, *, conn: object | None = None) -> int | None: ...  # type: ignore[override]
        async def adispatch(self, *, conn: object | None = None) -> int | None: ...  # type: ignore[override]

        id, aid = dispatch, adispatch  # type: ignore[assignment]


class PendingChain(_Builder[Chain]):
    """Jobs that run one after another. `dispatch` returns the id of the first."""

    def __init__(
        self, dispatcher: Dispatcher, request: Chain, catch_classes: Sequence[type | str] | None
    ) -> None:
        super().__init__(dispatcher, request)
        self._catch_classes = catch_classes

    def __repr__(self) -> str:
        return f"<PendingChain of {len(self._request.items)} jobs>"

    def on_queue(self, queue: str) -> Self:
        """The queue of every link that does not name its own."""
        with self._checking():
            self._edit().queue = to_name("queue", queue)
        return self

    def catch(self, handler: str | type | NamedTask) -> Self:
        """What runs when a link is buried."""
        with self._checking():
            self._edit().catch = catch_name(handler, self._catch_classes)
        return self


class PendingBatch(_Builder[TrackedBatch]):
    """Jobs that are tracked together. `dispatch` returns the id of the batch."""

    def __init__(self, dispatcher: Dispatcher, request: TrackedBatch, find: FindHandler) -> None:
        super().__init__(dispatcher, request)
        self._find = find

    def __repr__(self) -> str:
        return f"<PendingBatch of {len(self._request.items)} jobs>"

    def _on(self, event: str, job: JobTemplate) -> Self:
        with self._checking():
            try:
                job = job.name_as("callback_of") if isinstance(job, NamedTask) else job
                item = to_later_item(self._find, job, "let the callback dispatch such a job")
            except InvalidInput as error:
                raise InvalidInput(f"callback {event!r}: {error}") from None
        if isinstance(job, str):
            del item["payload"]  # the database gives it {"batch_id": ...}
        self._edit().callbacks[event] = item
        return self

    def then(self, job: JobTemplate) -> Self:
        """Enqueued when every job has completed."""
        return self._on("then", job)

    def catch(self, job: JobTemplate) -> Self:
        """Enqueued when the first job is buried."""
        return self._on("catch", job)

    def finally_(self, job: JobTemplate) -> Self:
        """Enqueued when every job has finished, whichever way."""
        return self._on("finally", job)

    def allow_failures(self, allow: bool = True) -> Self:
        """Lets `then` run although some jobs were buried."""
        with self._checking():
            if allow not in (True, False):
                refuse("allow", "True or False", allow)
        self._edit().allows_failures = bool(allow)
        return self
