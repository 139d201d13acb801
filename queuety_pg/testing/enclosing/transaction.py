"""A test's transaction, in the place of an app's pools."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from psycopg.pq import TransactionStatus

from queuety_pg.database.adapters import arun_on, run_on
from queuety_pg.database.call import Call
from queuety_pg.database.connector import EnclosingTransaction
from queuety_pg.running.attempt import Attempt
from queuety_pg.testing.enclosing import session_settings
from queuety_pg.testing.enclosing.drivers import Driver, Psycopg, adriver_of, driver_of
from queuety_pg.testing.enclosing.errands import Errand, ErrandThread
from queuety_pg.testing.enclosing.savepoints import (
    AsyncSavepointConnection,
    Savepoint,
    SavepointConnection,
)
from queuety_pg.values.errors import QueuetyError

T = TypeVar("T")

# Made through the test's own library, this also has it send any BEGIN that it has put off.
_ISOLATION: Call[str] = Call("pg_catalog.current_setting('transaction_isolation')")


def borrow(conn: object) -> "BorrowedTransaction | None":
    """None for a connection that commits each statement."""
    _check_isolation(run_on(conn, _ISOLATION))
    return _borrow(conn, driver_of(conn))


async def aborrow(conn: object) -> "BorrowedTransaction | None":
    _check_isolation(await arun_on(conn, _ISOLATION))
    return _borrow(conn, await adriver_of(conn))


def _borrow(conn: object, driver: Driver) -> "BorrowedTransaction | None":
    return None if driver.status() == TransactionStatus.IDLE else BorrowedTransaction(conn, driver)


def _check_isolation(level: str) -> None:
    if level != "read committed":
        raise QueuetyError(
            f"drain() needs READ COMMITTED, as a worker does, and the test's connection is at"
            f" {level.upper()}; lower its isolation level, or commit and drain outside app.using()"
        )


class BorrowedTransaction(EnclosingTransaction):
    def __init__(self, given: object, driver: Driver) -> None:
        self._given = given
        self._driver = driver
        self._thread = ErrandThread()
        self._savepoints: list[Savepoint] = []
        self._refusal: QueuetyError | None = None
        self._settings = self._submit(lambda: driver.run(session_settings.read()))

    def run(self, call: Call[T]) -> T:
        self._rejoin()
        try:
            self._driver.check_may_block()
        except QueuetyError as refusal:
            self._refusal = refusal
            raise
        return self._submit(lambda: self._run_apart(call)).result()

    async def arun(self, call: Call[T]) -> T:
        await self._arejoin()
        async with self._driver.async_lock:
            return await self._submit(lambda: self._run_apart(call)).aresult()

    def _has_ended(self) -> bool:
        return self._driver.is_released() or self._driver.status() == TransactionStatus.IDLE

    def _rejoin(self) -> None:
        """A handler may commit the test's session, which then goes on in a new transaction, and
        perhaps on another connection."""
        if self._has_ended():
            run_on(self._given, _ISOLATION)
            self._driver = driver_of(self._given)

    async def _arejoin(self) -> None:
        if self._has_ended():
            await arun_on(self._given, _ISOLATION)
            self._driver = await adriver_of(self._given)

    def _run_apart(self, call: Call[T]) -> T:
        """As on a pool, a call that is refused spoils no transaction."""
        if self._has_ended():  # the connection is in autocommit mode
            return self._driver.run(call)
        self._driver.execute("SAVEPOINT queuety_call")
        try:
            value = self._driver.run(call)
        except Exception:
            self._driver.execute("ROLLBACK TO queuety_call; RELEASE queuety_call")
            raise
        self._driver.execute("RELEASE queuety_call")
        return value

    def begin(self) -> SavepointConnection:
        self._rejoin()
        return SavepointConnection(self._new_savepoint().result(), self._submit)

    async def abegin(self) -> AsyncSavepointConnection:
        await self._arejoin()
        return AsyncSavepointConnection(await self._new_savepoint().aresult(), self._submit)

    def _new_savepoint(self) -> Errand[Savepoint]:
        driver = self._driver
        if not isinstance(driver, Psycopg):
            self._refusal = QueuetyError(
                "current_job().transaction() yields a psycopg 3 connection, which cannot join the"
                f" test's transaction on {driver.name}; connect this test with psycopg (in"
                " SQLAlchemy, postgresql+psycopg://), or commit and drain outside app.using()"
            )
            raise self._refusal
        return self._submit(lambda: Savepoint(driver, self._savepoints))

    def _submit(self, function: Callable[[], T]) -> Errand[T]:
        def locked() -> T:
            with self._driver.lock:
                return function()

        return self._thread.submit(locked)

    def tidy_after(self, attempt: Attempt) -> None:
        """Undoes what an attempt has left half done. Raises if its outcome would mislead a test."""
        status = self._submit(self._roll_back_savepoints).result()
        refusal, self._refusal = self._refusal, None
        if refusal is not None:
            raise refusal
        if status not in (TransactionStatus.INTRANS, TransactionStatus.IDLE):
            raise QueuetyError(
                f"job {attempt.id} ({attempt.handler}) has broken the test's transaction; run"
                " SQL that may fail or time out in a savepoint, such as Django's atomic() or"
                " current_job().transaction()"
            ) from attempt.error

    def _roll_back_savepoints(self) -> TransactionStatus:
        if self._has_ended():
            self._savepoints.clear()
            return TransactionStatus.IDLE
        self._driver.await_statement()
        if self._savepoints:
            self._savepoints[0].roll_back()
        return self._driver.status()

    def close(self) -> None:
        """A large claim changes a setting for the rest of its transaction, as a handler may."""
        with suppress(Exception):  # the transaction may be aborted, which undoes them too
            self._submit(self._roll_back_savepoints).result()
            if not self._has_ended():
                self.run(session_settings.restore(self._settings.result()))
        self._thread.close()
