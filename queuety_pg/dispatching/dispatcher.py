"""Sending jobs. Every dispatch is a request to a dispatcher, which tests and tracing replace."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, cast

from queuety_pg.database import queries, receipts
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.dispatching.call_size import check_call_size
from queuety_pg.dispatching.fate import Fate
from queuety_pg.dispatching.items import Item, refuse_unique_members
from queuety_pg.values.errors import InvalidInput

T = TypeVar("T")


@dataclass
class Request(Generic[T]):
    items: list[Item]
    fate: Fate | None = field(default=None, kw_only=True)  # a builder's, which may be sent again

    def call(self) -> Call[T]:
        raise NotImplementedError

    def _checked(self, call: Call[T]) -> Call[T]:
        """For a call whose first value is the items."""
        check_call_size(self.items, str(call.values[0]))
        return call


class OneJob(Request[int]):
    def call(self) -> Call[int]:
        return queries.dispatch(self.items[0])


class ManyJobs(Request[list[int]]):
    def call(self) -> Call[list[int]]:
        return self._checked(queries.dispatch_many(self.items))


@dataclass
class Chain(Request[int]):
    queue: str | None = None
    catch: str | None = None

    def __post_init__(self) -> None:
        if not self.items:
            raise InvalidInput("a chain needs at least one job")

    def call(self) -> Call[int]:
        refuse_unique_members(self.items, "chain")  # a prepared job may have changed since
        return self._checked(queries.chain(self.items, self.queue, self.catch))


@dataclass
class TrackedBatch(Request[int]):
    name: str | None
    callbacks: dict[str, Item]
    allows_failures: bool = False

    def call(self) -> Call[int]:
        refuse_unique_members(self.items, "batch")
        call = queries.create_batch(self.items, self.callbacks, self.allows_failures, self.name)
        return self._checked(call)


class Dispatcher(Protocol):
    def send(self, request: Request[T], conn: object | None) -> T: ...
    async def asend(self, request: Request[T], conn: object | None) -> T: ...


@dataclass
class DatabaseDispatcher:
    connector: Connector

    def send(self, request: Request[T], conn: object | None) -> T:
        run = self.connector.run_in_transaction
        if request.fate is None or self.connector.connection_for(conn) is None:
            return run(request.call(), conn)
        return cast(T, request.fate.record(self.connector, run(_with_receipt(request), conn)))

    async def asend(self, request: Request[T], conn: object | None) -> T:
        run = self.connector.arun_in_transaction
        if request.fate is None or self.connector.connection_for(conn) is None:
            return await run(request.call(), conn)
        return cast(T, request.fate.record(self.connector, await run(_with_receipt(request), conn)))


def _with_receipt(request: Request[Any]) -> Call[receipts.Receipt]:
    return receipts.with_receipt(request.call(), is_batch=isinstance(request, TrackedBatch))


class ReplaceableDispatcher:
    """What an app and its builders hold, so that a replacement applies to all of them."""

    stand_in: Dispatcher | None = None  # fake() sets it on one instance, or here for every app

    def __init__(self, real: Dispatcher) -> None:
        self.real = real

    def send(self, request: Request[T], conn: object | None) -> T:
        return (self.stand_in or self.real).send(request, conn)

    async def asend(self, request: Request[T], conn: object | None) -> T:
        return await (self.stand_in or self.real).asend(request, conn)
