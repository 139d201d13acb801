"""The app's methods for making jobs.

Every parameter goes to the database as text, so that no driver's own JSON handling comes into it.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack

from queuety_pg.builders import PendingBatch, PendingChain, PendingJob
from queuety_pg.calls import Call
from queuety_pg.client import Client
from queuety_pg.errors import InvalidInput
from queuety_pg.inline import RunInline
from queuety_pg.items import Item, JobLike, make_item, to_items
from queuety_pg.job import Job
from queuety_pg.options import DispatchOptions, to_name
from queuety_pg.payloads import to_json
from queuety_pg.registry import Registry
from queuety_pg.steps import Steps, awaitable, blocking

T = TypeVar("T")


class Dispatching(Client, Registry):
    def _dispatch(
        self,
        job: str | Job,
        payload: object = None,
        *,
        conn: object | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Steps[int]:
        """Inserts a job and returns its id. With `conn`, it commits or rolls back with that."""
        return self._insert_job(make_item(self, job, payload, options), conn)

    def _batch(self, jobs: Iterable[JobLike], *, conn: object | None = None) -> Steps[list[int]]:
        """Inserts all of the jobs or none, and returns their ids in order."""
        return self._insert_many(to_items(self, jobs), conn)

    def _dispatch_sync(self, job: str | Job, payload: object = None) -> Steps[Any]:
        """Runs the handler here and now, without a row or middleware, and returns its result."""
        return (yield RunInline(self, job, payload))

    dispatch, adispatch = blocking(_dispatch), awaitable(_dispatch)
    batch, abatch = blocking(_batch), awaitable(_batch)
    dispatch_sync, adispatch_sync = blocking(_dispatch_sync), awaitable(_dispatch_sync)

    def prepare(
        self, job: str | Job, payload: object = None, **options: Unpack[DispatchOptions]
    ) -> PendingJob:
        return PendingJob(self, make_item(self, job, payload, options))

    def chain(self, jobs: Iterable[JobLike]) -> PendingChain:
        items = self._members("chain", jobs)
        if not items:
            raise InvalidInput("a chain needs at least one job")
        return PendingChain(self, items)

    def create_batch(self, jobs: Iterable[JobLike], *, name: str | None = None) -> PendingBatch:
        checked_name = None if name is None else to_name("name", name)
        return PendingBatch(self, self._members("batch", jobs), checked_name)

    def _members(self, what: str, jobs: Iterable[JobLike]) -> list[Item]:
        items = to_items(self, jobs)
        for position, item in enumerate(items):
            if item.get("is_unique") or "unique_key" in item:
                raise InvalidInput(f"jobs[{position}]: a job in a {what} cannot be unique")
        return items

    def _insert_job(self, item: Item, conn: object | None) -> Steps[int]:
        def call(items: list[Item]) -> Call[int]:
            options = dict(items[0])
            parameters = [options.pop("handler"), to_json(options.pop("payload")), to_json(options)]
            return Call("queuety.dispatch(%s::text, %s::text::jsonb, %s::text::jsonb)", parameters)

        return self._send("job", [item], call, conn)

    def _insert_many(self, items: list[Item], conn: object | None) -> Steps[list[int]]:
        expression = "queuety.dispatch_many(%s::text::jsonb)"
        return self._send("list", items, lambda sent: Call(expression, [to_json(sent)]), conn)

    def _insert_chain(
        self, items: list[Item], queue: str | None, catch: str | None, conn: object | None
    ) -> Steps[int]:
        expression = "queuety.chain(%s::text::jsonb, %s::text, %s::text)"
        return self._send(
            "chain", items, lambda sent: Call(expression, [to_json(sent), queue, catch]), conn
        )

    def _insert_batch(
        self,
        items: list[Item],
        callbacks: dict[str, Item],
        allows_failures: bool,
        name: str | None,
        conn: object | None,
    ) -> Steps[int]:
        expression = (
            "queuety.create_batch(%s::text::jsonb, %s::text::jsonb, %s::text::boolean, %s::text)"
        )
        rest = [to_json(callbacks), to_json(allows_failures), name]
        return self._send(
            "batch", items, lambda sent: Call(expression, [to_json(sent), *rest]), conn
        )

    def _send(
        self, kind: str, items: list[Item], call: Callable[[list[Item]], Call[T]], conn: object
    ) -> Steps[T]:
        if self._tracing is None:
            return self._write(call(items), conn)
        return self._tracing.dispatch(kind, items, lambda sent: self._write(call(sent), conn))
