"""The driver's connection beneath whatever a test has given to `app.using`.

SQLAlchemy and Django tie their connections to a thread or an event loop, while a job may use the
queue from several.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import generators
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn

from queuety_pg.database.adapters import arun_on, django, drivers, run_on, sqlalchemy
from queuety_pg.database.adapters.adapter import is_instance
from queuety_pg.database.call import Call
from queuety_pg.database.job_connections import JobConnection
from queuety_pg.database.sqlstates import translate
from queuety_pg.testing.enclosing.orm_hooks import Observer, watch_django, watch_sqlalchemy
from queuety_pg.values.errors import QueuetyError

T = TypeVar("T")


class Driver(ABC):
    name: str

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.is_released: Callable[[], bool] = lambda: False  # by its session, to a pool
        self.watch_orm: Callable[[Observer], AbstractContextManager[None]] = lambda _: nullcontext()
        # What the connection's own methods take, where a call of ours could come between theirs.
        self.lock: AbstractContextManager[Any] = nullcontext()
        self.async_lock: AbstractAsyncContextManager[Any] = nullcontext()

    @abstractmethod
    def status(self) -> TransactionStatus: ...
    @abstractmethod
    def execute(self, statements: str) -> None: ...
    @abstractmethod
    def run(self, call: Call[T]) -> T: ...

    def is_idle(self) -> bool:
        """Whether it is outside any transaction."""
        return self.is_released() or self.status() == TransactionStatus.IDLE

    def check_may_block(self) -> None:
        """Raises if this thread would wait for a call for ever."""
        return

    def await_statement(self) -> None:
        """Waits for the end of any statement that an interrupted handler has left running."""
        return

    def cancel_statement(self) -> None:
        """Ends such a statement now, which aborts any transaction that it is in."""
        return


class SharesPGconn:
    """Makes a psycopg connection, sync or async, on the libpq connection of another."""

    prepare_threshold: Any

    def __init__(self, pgconn: PGconn) -> None:
        owners = pgconn.notice_handler, pgconn.notify_handler
        super().__init__(pgconn)  # type: ignore[call-arg]
        pgconn.notice_handler, pgconn.notify_handler = owners
        self.prepare_threshold = None  # its statements' names would be those of the owner's

    def __del__(self, *_: Any) -> None:
        """psycopg would warn that it has been left open."""


class _Twin(SharesPGconn, JobConnection):
    pass


class Psycopg(Driver):
    name = "psycopg"

    def __init__(self, connection: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> None:
        super().__init__(connection)
        self.twin = _Twin(connection.pgconn)
        if isinstance(connection, psycopg.Connection):
            self.lock = connection.lock
        else:
            self.async_lock = connection.lock

    def status(self) -> TransactionStatus:
        return self.twin.info.transaction_status

    def execute(self, statements: str) -> None:
        self.twin.run(statements)

    def run(self, call: Call[T]) -> T:
        try:
            return run_on(self.twin, call)
        except psycopg.Error as error:
            raise translate(error) from error

    def await_statement(self) -> None:
        if self.status() == TransactionStatus.ACTIVE:
            self.twin.wait(generators.execute(self.twin.pgconn))

    def cancel_statement(self) -> None:
        if self.status() == TransactionStatus.ACTIVE:
            self.twin.cancel_safe()
            self.await_statement()


class Psycopg2(Driver):
    name = "psycopg2"

    def status(self) -> TransactionStatus:
        return TransactionStatus(self._connection.get_transaction_status())

    def execute(self, statements: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(statements)

    def run(self, call: Call[T]) -> T:
        return run_on(self._connection, call)


class Asyncpg(Driver):
    name = "asyncpg"

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._loop = asyncio.get_running_loop()

    def status(self) -> TransactionStatus:
        """asyncpg does not tell an aborted transaction from an open one."""
        is_open = self._connection.is_in_transaction()
        return TransactionStatus.INTRANS if is_open else TransactionStatus.IDLE

    def execute(self, statements: str) -> None:
        self._on_loop(self._connection.execute(statements))

    def run(self, call: Call[T]) -> T:
        return self._on_loop(arun_on(self._connection, call))

    def _on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def check_may_block(self) -> None:
        try:
            is_on_loop = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return
        if is_on_loop:
            raise QueuetyError(
                "a sync call would block the event loop that the test's asyncpg connection needs;"
                " in an async handler, use the async method, such as `await app.aget(...)`"
            )


def driver_of(given: Any) -> Driver:
    if is_instance(given, django.Django.accepts):
        driver = driver_of(given.connection)
        driver.watch_orm = partial(watch_django, given.execute_wrapper)
        return driver
    if is_instance(given, sqlalchemy.Sync.accepts):
        is_session = not is_instance(given, ["sqlalchemy.engine:Connection"])
        wrapper = given.connection() if is_session else given
        driver = driver_of(wrapper.connection.driver_connection)
        driver.is_released = lambda: wrapper.closed
        driver.watch_orm = partial(watch_sqlalchemy, wrapper, driver.await_statement)
        return driver
    if is_instance(given, drivers.Asyncpg.accepts):
        return Asyncpg(given)
    connection = getattr(given, "connection", given)  # it may be a cursor
    if is_instance(connection, drivers.Psycopg2.accepts):
        return Psycopg2(connection)
    return Psycopg(connection)


async def adriver_of(given: Any) -> Driver:
    if is_instance(given, django.Django.accepts):
        from asgiref.sync import sync_to_async
        from django.db import connections

        return await sync_to_async(lambda: driver_of(connections[given.alias]))()
    if is_instance(given, sqlalchemy.Async.accepts):
        driver: Driver = await (given() if callable(given) else given).run_sync(driver_of)
        return driver
    return driver_of(given)
