"""Connections whose transactions the queue begins and ends, in as few round trips as it can.

psycopg's own `transaction()` sends BEGIN and COMMIT by themselves. Blocks of that kind still work
inside such a transaction, where they become savepoints.
"""

from collections.abc import Generator
from contextlib import suppress
from typing import Any, NoReturn

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus, TransactionStatus

_CANCEL_TIMEOUT = 0.5
_OPEN = (TransactionStatus.INTRANS, TransactionStatus.INERROR)


class JobConnection(psycopg.Connection[Any]):
    def run(self, statements: str) -> bytes | None:
        with self.lock:
            return self.wait(_exchange(self, statements))

    def finish(self, statements: str = "") -> bytes | None:
        """Runs the last statements of its transaction and commits it, in one round trip."""
        return self.run(f"{statements}; COMMIT")

    def abandon(self) -> None:
        """Ends its transaction without a commit, whatever state an exception has left it in."""
        try:
            with suppress(psycopg.Error):
                if self.pgconn.transaction_status in _OPEN:
                    self.run("ROLLBACK")
                elif self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    # The server would go on, perhaps to a COMMIT that was sent along.
                    self.cancel_safe(timeout=_CANCEL_TIMEOUT)
        finally:
            if self.pgconn.transaction_status != TransactionStatus.IDLE:
                self.close()

    def commit(self) -> NoReturn:
        _refuse("commit")

    def rollback(self) -> NoReturn:
        _refuse("rollback")


class AsyncJobConnection(psycopg.AsyncConnection[Any]):
    async def run(self, statements: str) -> bytes | None:
        async with self.lock:
            return await self.wait(_exchange(self, statements))

    async def finish(self, statements: str = "") -> bytes | None:
        return await self.run(f"{statements}; COMMIT")

    async def abandon(self) -> None:
        """psycopg itself cancels the statement of a task that is cancelled."""
        try:
            with suppress(psycopg.Error):
                if self.pgconn.transaction_status in _OPEN:
                    await self.run("ROLLBACK")
        finally:
            if self.pgconn.transaction_status != TransactionStatus.IDLE:
                await self.close()

    async def commit(self) -> NoReturn:
        _refuse("commit")

    async def rollback(self) -> NoReturn:
        _refuse("rollback")


def _exchange(
    connection: psycopg.BaseConnection[Any], statements: str
) -> Generator[Any, Any, bytes | None]:
    """One round trip, without the cost of a cursor. The first error skips the other statements.

    Returns the first value of the last statement that has a row.
    """
    pgconn, value = connection.pgconn, None
    pgconn.send_query(
        statements.encode("ascii" if statements.isascii() else connection.info.encoding)
    )
    for result in (yield from generators.execute(pgconn)):
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result, encoding=connection.info.encoding)
        if result.ntuples:
            value = result.get_value(0, 0)
    return value


def _refuse(method: str) -> NoReturn:
    raise psycopg.ProgrammingError(
        f"{method}() cannot be called on a job's connection. Its transaction commits when the block"
        " ends, and is rolled back by an exception such as psycopg.Rollback"
    )
