"""Sending jobs. Every dispatch is a request to a dispatcher, which tests and tracing replace."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.dispatching.items import Item
from queuety_pg.values.errors import InvalidInput

T = TypeVar("T")


@dataclass
class Request(Generic[T]):
    items: list[Item]

    def call(self) -> Call[T]:
        raise NotImplementedError


class OneJob(Request[int]):
    def call(self) -> Call[int]:
        return queries.dispatch(self.items[0])


class ManyJobs(Request[list[int]]):
    def call(self) -> Call[list[int]]:
        return queries.dispatch_many(self.items)


@dataclass
class Chain(Request[int]):
    queue: str | None = None
    catch: str | None = None

    def __post_init__(self) -> None:
        if not self.items:
            raise InvalidInput("a chain needs at least one job")

    def call(self) -> Call[int]:
        return queries.chain(self.items, self.queue, self.catch)


@dataclass
class TrackedBatch(Request[int]):
    name: str | None
    callbacks: dict[str, Item]
    allows_failures: bool = False

    def call(self) -> Call[int]:
        return queries.create_batch(self.items, self.callbacks, self.allows_failures, self.name)


class Dispatcher(Protocol):
    def send(self, request: Request[T], conn: object | None) -> T: ...
    async def asend(self, request: Request[T], conn: object | None) -> T: ...


@dataclass
class DatabaseDispatcher:
    connector: Connector

    def send(self, request: Request[T], conn: object | None) -> T:
        return self.connector.run_in_transaction(request.call(), conn)

    async def asend(self, request: Request[T], conn: object | None) -> T:
        return await self.connector.arun_in_transaction(request.call(), conn)


class ReplaceableDispatcher:
    """What an app and its builders hold, so that a replacement applies to all of them."""

    stand_in: Dispatcher | None = None  # fake() sets it on one instance, or here for every app

    def __init__(self, real: Dispatcher) -> None:
        self.real = real

    def send(self, request: Request[T], conn: object | None) -> T:
        return (self.stand_in or self.real).send(request, conn)

    async def asend(self, request: Request[T], conn: object | None) -> T:
        return await (self.stand_in or self.real).asend(request, conn)
