"""What a job's `transaction()` yields in a test's transaction: a savepoint, as a connection."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from queuety_pg.database.job_connections import AsyncJobConnection, JobConnection
from queuety_pg.testing.enclosing import session_settings
from queuety_pg.testing.enclosing.drivers import Psycopg, SharesPGconn
from queuety_pg.testing.enclosing.errands import Errand

T = TypeVar("T")
Submit = Callable[[Callable[[], Any]], Errand[Any]]


class Savepoint:
    """Its methods are errands. `open_ones` lists those that have not ended, the innermost last."""

    def __init__(self, driver: Psycopg, open_ones: list["Savepoint"]) -> None:
        self.driver = driver
        self._open_ones = open_ones
        self._name = f"queuety_job_{len(open_ones)}"
        self._settings = driver.run(session_settings.read())
        driver.execute(f"SAVEPOINT {self._name}")
        open_ones.append(self)

    @property
    def is_open(self) -> bool:
        return self in self._open_ones

    def wait(self, exchange: PQGen[T], options: dict[str, Any]) -> T:
        self._require_open()
        return self.driver.twin.wait(exchange, **options)

    def release(self, last_statements: str) -> bytes | None:
        self._require_open()
        answer = self.driver.twin.run(last_statements)
        # SET LOCAL ends with a transaction, but outlasts a savepoint.
        self.driver.run(session_settings.restore(self._settings))
        self._end("")
        return answer

    def roll_back(self) -> None:
        if self.is_open:
            self._end(f"ROLLBACK TO {self._name};")

    def _end(self, first: str) -> None:
        del self._open_ones[self._open_ones.index(self) :]
        self.driver.execute(f"{first} RELEASE {self._name}")

    def _require_open(self) -> None:
        if not self.is_open:
            raise psycopg.OperationalError("this connection's transaction() block has ended")


class _OnSavepoint(SharesPGconn):
    def __init__(self, savepoint: Savepoint, submit: Submit) -> None:
        super().__init__(savepoint.driver.twin.pgconn)
        self._savepoint, self._submit = savepoint, submit

    def _stop(self, statement: Errand[Any]) -> None:
        """For a handler that was interrupted. The savepoint confines the cancellation's error."""
        while not statement.wait_briefly():
            if statement.has_started:
                self._savepoint.driver.twin.cancel_safe()


class SavepointConnection(_OnSavepoint, JobConnection):
    def wait(self, gen: PQGen[T], *_: Any, **options: Any) -> T:
        statement: Errand[T] = self._submit(lambda: self._savepoint.wait(gen, options))
        try:
            return statement.result()
        finally:
            self._stop(statement)

    def finish(self, statements: str = "") -> bytes | None:
        answer: bytes | None = self._submit(lambda: self._savepoint.release(statements)).result()
        return answer

    def abandon(self) -> None:
        if self._savepoint.is_open:
            with suppress(psycopg.Error):
                self._submit(self._savepoint.roll_back).result()

    def close(self) -> None:
        self.abandon()


class AsyncSavepointConnection(_OnSavepoint, AsyncJobConnection):
    async def wait(self, gen: PQGen[T], *_: Any, **options: Any) -> T:
        async with self._savepoint.driver.async_lock:
            statement: Errand[T] = self._submit(lambda: self._savepoint.wait(gen, options))
            try:
                return await statement.aresult()
            finally:
                self._stop(statement)

    async def finish(self, statements: str = "") -> bytes | None:
        release: Errand[bytes | None] = self._submit(lambda: self._savepoint.release(statements))
        return await release.aresult()

    async def abandon(self) -> None:
        if self._savepoint.is_open:
            with suppress(psycopg.Error):
                await self._submit(self._savepoint.roll_back).aresult()

    async def close(self) -> None:
        await self.abandon()
