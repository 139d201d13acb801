"""Jobs, chains and batches that are put together step by step, and then dispatched once."""

import warnings
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from queuety_pg.errors import InvalidInput, QueuetyError
from queuety_pg.hooks import catch_name
from queuety_pg.items import Item, JobLike, to_item
from queuety_pg.job import Job
from queuety_pg.options import Backoff, Duration, encode_options, to_name
from queuety_pg.steps import Steps, awaitable, blocking

if TYPE_CHECKING:
    from queuety_pg.dispatching import Dispatching


class _Builder:
    def __init__(self, app: "Dispatching") -> None:
        self._app = app
        self._id: int | None = None
        self._is_accounted_for = False

    def _insert(self, conn: object | None) -> Steps[int]:
        raise NotImplementedError

    def _dispatch(self, *, conn: object | None = None) -> Steps[int]:
        """Inserts it, the first time, and returns its id."""
        self._is_accounted_for = True
        if self._id is None:
            self._id = yield from self._insert(conn)
        return self._id

    def _edit(self) -> Self:
        if self._id is not None:
            raise QueuetyError(f"{self!r} was dispatched already, and can no longer be changed")
        return self

    def __del__(self) -> None:
        if not self._is_accounted_for:
            message = f"{self!r} was never dispatched; call .dispatch() on it"
            warnings.warn(message, RuntimeWarning, stacklevel=2, source=self)


class PendingJob(_Builder):
    def __init__(self, app: "Dispatching", item: Item) -> None:
        super().__init__(app)
        self._item = item
        self._is_wanted = True

    def __repr__(self) -> str:
        return f"<PendingJob {self._item['handler']!r}>"

    def _set(self, **options: Any) -> Self:
        self._edit()
        try:
            self._item |= encode_options(options)
        except InvalidInput:
            self._is_accounted_for = True  # by this error
            raise
        return self

    def on_queue(self, queue: str) -> Self:
        return self._set(queue=queue)

    def with_priority(self, priority: int) -> Self:
        return self._set(priority=priority)

    def delay(self, delay: Duration) -> Self:
        self._edit()._item.pop("run_at", None)
        return self._set(delay=delay)

    def run_at(self, time: datetime) -> Self:
        self._edit()._item.pop("delay", None)
        return self._set(run_at=time)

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
        ids = [id for some in parents for id in (some if isinstance(some, Sequence) else [some])]
        return self._set(after=[*self._item.get("after", []), *ids])

    def rate_limit(self, max: int, window: Duration, *, key: str | None = None) -> Self:
        return self._set(rate_limit=(max, window), rate_key=key)

    def concurrency_group(self, group: str, limit: int | None = None) -> Self:
        return self._set(concurrency_group=group, concurrency_limit=limit)

    def cost_units(self, units: int) -> Self:
        return self._set(cost_units=units)

    def when(self, condition: object) -> Self:
        """If the condition is false, `dispatch` does nothing and returns None."""
        if not condition:
            self._edit()._is_wanted = False
            self._is_accounted_for = True
        return self

    def unless(self, condition: object) -> Self:
        return self.when(not condition)

    def _hand_over(self) -> Item:
        """Its item, for the chain, batch or schedule that dispatches it in its place."""
        self._edit()._is_accounted_for = True
        if not self._is_wanted:
            raise InvalidInput(f"{self!r} was ruled out by when() or unless(); leave it out")
        return self._item

    def _insert(self, conn: object | None) -> Steps[int]:
        return self._app._insert_job(self._item, conn)

    def _dispatch_if_wanted(self, *, conn: object | None = None) -> Steps[int | None]:
        """Inserts the job, the first time, and returns its id."""
        return (yield from self._dispatch(conn=conn)) if self._is_wanted else None

    dispatch, adispatch = blocking(_dispatch_if_wanted), awaitable(_dispatch_if_wanted)
    id, aid = blocking(_dispatch_if_wanted), awaitable(_dispatch_if_wanted)


class PendingChain(_Builder):
    """Jobs that run one after another. `dispatch` returns the id of the first."""

    def __init__(self, app: "Dispatching", items: list[Item]) -> None:
        super().__init__(app)
        self._items = items
        self._queue: str | None = None
        self._catch: str | None = None

    def __repr__(self) -> str:
        return f"<PendingChain of {len(self._items)} jobs>"

    def on_queue(self, queue: str) -> Self:
        """The queue of every link that does not name its own."""
        self._edit()._queue = to_name("queue", queue)
        return self

    def catch(self, handler: str | type) -> Self:
        """What runs when a link is buried."""
        self._edit()._catch = catch_name(handler)
        return self

    def _insert(self, conn: object | None) -> Steps[int]:
        return self._app._insert_chain(self._items, self._queue, self._catch, conn)

    dispatch, adispatch = blocking(_Builder._dispatch), awaitable(_Builder._dispatch)


class PendingBatch(_Builder):
    """Jobs that are tracked together. `dispatch` returns the id of the batch."""

    def __init__(self, app: "Dispatching", items: list[Item], name: str | None) -> None:
        super().__init__(app)
        self._items = items
        self._name = name
        self._callbacks: dict[str, Item] = {}
        self._allows_failures = False

    def __repr__(self) -> str:
        return f"<PendingBatch of {len(self._items)} jobs>"

    def _on(self, event: str, job: "JobLike | type[Job]") -> Self:
        item = dict(to_item(self._app, job() if isinstance(job, type) else job))
        if isinstance(job, str):
            del item["payload"]  # the database gives it {"batch_id": ...}
        self._edit()._callbacks[event] = item
        return self

    def then(self, job: "JobLike | type[Job]") -> Self:
        """Enqueued when every job has completed."""
        return self._on("then", job)

    def catch(self, job: "JobLike | type[Job]") -> Self:
        """Enqueued when the first job is buried."""
        return self._on("catch", job)

    def finally_(self, job: "JobLike | type[Job]") -> Self:
        """Enqueued when every job has finished, whichever way."""
        return self._on("finally", job)

    def allow_failures(self, allow: bool = True) -> Self:
        """Lets `then` run although some jobs were buried."""
        self._edit()._allows_failures = allow
        return self

    def _insert(self, conn: object | None) -> Steps[int]:
        return self._app._insert_batch(
            self._items, self._callbacks, self._allows_failures, self._name, conn
        )

    dispatch, adispatch = blocking(_Builder._dispatch), awaitable(_Builder._dispatch)
