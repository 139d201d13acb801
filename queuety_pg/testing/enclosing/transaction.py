"""A test's transaction, in the place of an app's pools."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from psycopg.pq import TransactionStatus

from queuety_pg.database.adapters import arun_on, run_on
from queuety_pg.database.call import Call
from queuety_pg.database.connector import EnclosingTransaction
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.testing.enclosing import session_settings
from queuety_pg.testing.enclosing.drivers import Driver, Psycopg, adriver_of, driver_of
from queuety_pg.testing.enclosing.errands import Errand, ErrandThread
from queuety_pg.testing.enclosing.savepoints import (
    AsyncSavepointConnection,
    Savepoint,
    SavepointConnection,
)
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.warning import warn

T = TypeVar("T")

# Made through the test's own library, this also has it send any BEGIN that it has put off.
_ISOLATION: Call[str] = Call("pg_catalog.current_setting('transaction_isolation')")
_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|MERGE)\b", re.IGNORECASE)


def join(conn: object) -> Driver:
    """Afterwards it is idle only if it commits each statement."""
    _check_isolation(run_on(conn, _ISOLATION))
    return driver_of(conn)


async def ajoin(conn: object) -> Driver:
    _check_isolation(await arun_on(conn, _ISOLATION))
    return await adriver_of(conn)


def _check_isolation(level: str) -> None:
    if level != "read committed":
        raise QueuetyError(
            f"drain() needs READ COMMITTED, as a worker does, and the test's connection is at"
            f" {level.upper()}; lower its isolation level, or commit and drain outside app.using()"
        )


class BorrowedTransaction(EnclosingTransaction):
    def __init__(self, given: object, driver: Driver) -> None:
        self.given = given
        self._hooks = ExitStack()
        self._adopt(driver)
        self._thread = ErrandThread()
        self._savepoints: list[Savepoint] = []
        self._refusal: QueuetyError | None = None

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

    def _adopt(self, driver: Driver) -> None:
        self._driver = driver
        self._hooks.close()
        self._hooks.enter_context(driver.watch_orm(self._warn_of_false_atomicity))

    def _warn_of_false_atomicity(self, statement: str) -> None:
        if self._savepoints and _WRITE.match(statement) and (attempt := running_attempt.get(None)):
            warn(
                f"{attempt.handler!r} writes through the ORM inside current_job().transaction()."
                " Only in this test is the write part of that transaction; on a worker the ORM has"
                " another connection. Write on the one that the block yields, or outside the block"
            )

    def _rejoin(self) -> None:
        """A handler may commit the test's session, which then goes on in a new transaction, and
        perhaps on another connection."""
        if self._driver.is_idle():
            run_on(self.given, _ISOLATION)
            self._adopt(driver_of(self.given))

    async def _arejoin(self) -> None:
        if self._driver.is_idle():
            await arun_on(self.given, _ISOLATION)
            self._adopt(await adriver_of(self.given))

    def _run_apart(self, call: Call[T]) -> T:
        """As on a pool, a call that is refused spoils no transaction."""
        if self._driver.is_idle():  # the connection is in autocommit mode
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
        if self._driver.is_idle():
            self._savepoints.clear()
            return TransactionStatus.IDLE
        self._driver.await_statement()
        if self._savepoints:
            self._savepoints[0].roll_back()
        return self._driver.status()

    @contextmanager
    def keeping_settings(self) -> Iterator[None]:
        """A large claim changes a setting for the rest of its transaction, as a handler may."""
        settings = self.run(session_settings.read())
        try:
            yield
        finally:
            with suppress(Exception):  # the transaction may be aborted, which undoes them too
                self._submit(self._roll_back_savepoints).result()
                if not self._driver.is_idle():
                    self.run(session_settings.restore(settings))

    def close(self) -> None:
        self._thread.close()
        self._hooks.close()
