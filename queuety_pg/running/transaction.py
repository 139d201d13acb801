"""A handler's own transaction, which completes its job or stores a step as it commits."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from queuety_pg.database import queries
from queuety_pg.database.sqlstates import own_error
from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt
from queuety_pg.running.forks import ForkBarrier
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.results import Result, encode_result
from queuety_pg.values.steps import Suspended

Connection = psycopg.Connection[Any]
AsyncConnection = psycopg.AsyncConnection[Any]


class HandlerTransaction(ABC):
    _goes_on_after_rollback = False  # as psycopg's own blocks do after psycopg.Rollback

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._pools = attempt.host.transaction_pools

    @abstractmethod
    def _last_statement(self) -> str:
        """It goes together with the COMMIT, so that the job's row is locked only briefly."""

    @abstractmethod
    def _note_commit(self, answer: bytes | None) -> None:
        """`answer` is the value of the last statement."""

    @abstractmethod
    def _note_refusal(self, own: QueuetyError | None) -> None:
        """The last statement or the COMMIT has failed, so the transaction is known to be undone."""

    def __enter__(self) -> Connection:
        self._block = self._transaction()
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._block.__exit__(*error)

    async def __aenter__(self) -> AsyncConnection:
        self._async_block = self._async_transaction()
        return await self._async_block.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._async_block.__aexit__(*error)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        pool, connection = self._pools.begin()
        try:
            with self._open(connection):
                yield connection
            try:
                answer = connection.finish(self._last_statement())
            except psycopg.Error as error:
                self._judge(error, connection)
                raise
            self._note_commit(answer)
        except BaseException as error:
            connection.abandon()
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                connection.close()  # after a failover
            if not (self._goes_on_after_rollback and _is_plain_rollback(error)):
                raise
        finally:
            pool.putconn(connection)

    @asynccontextmanager
    async def _async_transaction(self) -> AsyncIterator[AsyncConnection]:
        pool, connection = await self._pools.abegin()
        try:
            with self._open(connection):
                yield connection
            try:
                answer = await connection.finish(self._last_statement())
            except psycopg.Error as error:
                self._judge(error, connection)
                raise
            self._note_commit(answer)
        except BaseException as error:
            await connection.abandon()
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                await connection.close()
            if not (self._goes_on_after_rollback and _is_plain_rollback(error)):
                raise
        finally:
            await pool.putconn(connection)

    @contextmanager
    def _open(self, connection: object) -> Iterator[None]:
        """While the handler's block runs, its dispatches and signals come here."""
        with self._attempt.host.connector.using(connection), ForkBarrier():
            yield

    def _judge(self, error: psycopg.Error, connection: psycopg.BaseConnection[Any]) -> None:
        """An error of the COMMIT itself ends the transaction, and is about the handler's writes."""
        is_open = connection.pgconn.transaction_status == TransactionStatus.INERROR
        own = own_error(error.sqlstate, error.diag.message_primary or "") if is_open else None
        if not connection.broken:
            self._note_refusal(own)
        if own:
            raise own from error


class JobTransaction(HandlerTransaction):
    _goes_on_after_rollback = True

    def __init__(self, attempt: Attempt) -> None:
        if attempt.is_committed:
            raise QueuetyError(f"job {attempt.id} was completed by an earlier transaction()")
        super().__init__(attempt)
        self._check_not_suspended()
        self._result: Result | None = None
        self._value: object = None

    def set_result(self, value: object) -> None:
        self._result, self._value = encode_result(value), value

    def _check_not_suspended(self) -> None:
        """A handler that has swallowed a wait must not complete its job."""
        if self._attempt.is_suspended_by(None):
            raise Suspended

    @contextmanager
    def _open(self, connection: object) -> Iterator[None]:
        """set_result() comes here too."""
        attempt = self._attempt
        outer, attempt.transaction = attempt.transaction, self
        self._result = self._value = None
        try:
            with super()._open(connection):
                yield
        finally:
            attempt.transaction = outer

    def _last_statement(self) -> str:
        attempt, now = self._attempt, time.monotonic()
        attempt.check_running()
        self._check_not_suspended()
        if not attempt.has_row:
            return ""
        microseconds = int((now - attempt.started_at) * 1e6)
        if self._result is None:
            return queries.complete_before_result(attempt.id, attempt.claim, microseconds)
        return queries.complete_with_result(attempt.id, attempt.claim, microseconds, self._result)

    def _note_refusal(self, own: QueuetyError | None) -> None:
        """The job is as it was."""

    def _note_commit(self, answer: bytes | None) -> None:
        attempt, result = self._attempt, self._result
        attempt.is_committed = True
        attempt.committed_result, attempt.committed_value = result, self._value
        if result and result.loss and attempt.has_row:
            what = "is not stored" if result.loss == "dropped" else "is stored changed"
            logger.warning(
                "the result of job %s (%s) %s: it has %s",
                *(attempt.id, attempt.handler, what, result.reason),
                extra=attempt.as_extra(),
            )


def _is_plain_rollback(error: BaseException) -> bool:
    return isinstance(error, psycopg.Rollback) and error.transaction is None
