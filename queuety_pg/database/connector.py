"""An app's settings, and the choice of connection for each of its calls."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar

from queuety_pg.database.adapters import arun_on, run_on
from queuety_pg.database.call import Call
from queuety_pg.database.job_connections import AsyncJobConnection, JobConnection
from queuety_pg.database.pool import Pool
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.settings import (
    Settings,
    check_arguments,
    connection_string,
    resolve_settings,
)

T = TypeVar("T")


@dataclass
class _Using:
    connector: "Connector"
    connection: object | None


_using: ContextVar[tuple[_Using, ...]] = ContextVar("queuety_using", default=())


class Framework(Protocol):
    """A web framework that has a database and transactions of its own."""

    def dsn(self) -> str: ...
    def connection_to(self, dsn: str) -> object | None: ...


class EnclosingTransaction(ABC):
    """A test's transaction, which stands in for all of an app's own connections."""

    @abstractmethod
    def run(self, call: Call[T]) -> T: ...
    @abstractmethod
    async def arun(self, call: Call[T]) -> T: ...
    @abstractmethod
    def begin(self) -> JobConnection: ...
    @abstractmethod
    async def abegin(self) -> AsyncJobConnection: ...


class Connector:
    framework: ClassVar[Framework | None] = None  # set by its integration, for every app

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = check_arguments(arguments)
        self._enclosing: list[EnclosingTransaction] = []

    @cached_property
    def settings(self) -> Settings:
        return resolve_settings(self.arguments, self.framework.dsn if self.framework else None)

    @cached_property
    def pool(self) -> Pool:
        return Pool(connection_string(self.settings.dsn, "queuety-pg"), self.settings.pool_size)

    def override(self, **arguments: Any) -> None:
        """Applies command-line flags over what the app was constructed with."""
        self.arguments |= check_arguments(arguments)
        self.close()
        vars(self).pop("settings", None)

    def close(self) -> None:
        if pool := vars(self).pop("pool", None):
            pool.close()

    @contextmanager
    def using(self, conn: object) -> Iterator[None]:
        if conn is None:
            raise InvalidInput("using() needs a connection, got None")
        entry = _Using(self, conn)
        outer = _using.get()
        _using.set((entry, *outer))
        try:
            yield
        finally:
            entry.connection = None  # tasks started in the block may outlive it
            _using.set(outer)

    @contextmanager
    def enclosed_in(self, transaction: EnclosingTransaction) -> Iterator[None]:
        """Unlike `using`, it covers reads too, and the threads that do not share this context."""
        self._enclosing.append(transaction)
        try:
            with self.using(transaction):
                yield
        finally:
            self._enclosing.remove(transaction)

    def enclosing_transaction(self) -> EnclosingTransaction | None:
        """That of this context, in case several tests run at once, or else the latest."""
        if not (enclosing := self._enclosing[::-1]):
            return None
        ours = (each for entry in _using.get() for each in enclosing if entry.connection is each)
        return next(ours, enclosing[0])

    def run(self, call: Call[T]) -> T:
        """Makes the call on the app's own pool, where it commits at once."""
        return (self.enclosing_transaction() or self.pool).run(call)

    async def arun(self, call: Call[T]) -> T:
        if enclosing := self.enclosing_transaction():
            return await enclosing.arun(call)
        return await asyncio.to_thread(self.pool.run, call)

    async def to_thread(self, function: Callable[[], T]) -> T:
        """Runs a user's sync code from async code. A framework may have a thread for that."""
        return await asyncio.to_thread(function)

    def run_in_transaction(self, call: Call[T], conn: object | None = None) -> T:
        """Makes the call in the caller's transaction, if there is one."""
        conn = self.connection_for(conn)
        is_own = conn is None or isinstance(conn, EnclosingTransaction)
        return self.run(call) if is_own else run_on(conn, call)

    async def arun_in_transaction(self, call: Call[T], conn: object | None = None) -> T:
        conn = self.connection_for(conn)
        is_own = conn is None or isinstance(conn, EnclosingTransaction)
        return await (self.arun(call) if is_own else arun_on(conn, call))

    def connection_for(self, conn: object | None) -> object | None:
        """The caller's connection: the one given, or else that of the block or the framework."""
        if conn is not None:
            return conn
        for entry in _using.get():
            if entry.connector is self and entry.connection is not None:
                return entry.connection
        return self.enclosing_transaction() or self.framework_connection()

    def framework_connection(self) -> object | None:
        return self.framework and self.framework.connection_to(self.settings.dsn)
