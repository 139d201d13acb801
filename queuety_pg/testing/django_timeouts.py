"""Keeping Django's connections usable when a timeout interrupts a handler that is using them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from django.db import connections
from psycopg.pq import TransactionStatus

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.bridge import Interrupted
from queuety_pg.testing.enclosing.drivers import driver_of

_TRANSACTION_CONTROL = re.compile(r"\s*(SAVEPOINT|RELEASE|ROLLBACK|COMMIT)\b", re.IGNORECASE)


@contextmanager
def interruptible_queries(attempt: Attempt) -> Iterator[None]:
    with ExitStack() as stack:
        for connection in connections.all():
            if connection.vendor == "postgresql":
                stack.enter_context(_unwinding(connection, attempt))
                stack.enter_context(connection.execute_wrapper(partial(_query, connection)))
        yield


def _query(connection: Any, execute: Any, statement: object, *rest: Any) -> Any:
    """Cancelling a query aborts its transaction, unless the query has a savepoint of its own."""
    driver = driver_of(connection)
    in_transaction = driver.status() == TransactionStatus.INTRANS
    try:
        if _TRANSACTION_CONTROL.match(str(statement)):
            return execute(statement, *rest)
        if in_transaction:
            driver.execute("SAVEPOINT queuety_query")
        try:
            result = execute(statement, *rest)
        except Interrupted:
            driver.cancel_statement()
            if in_transaction:
                driver.execute("ROLLBACK TO queuety_query; RELEASE queuety_query")
            raise
        if in_transaction:
            driver.execute("RELEASE queuety_query")
        return result
    except Interrupted:
        driver.await_statement()  # now, since an atomic() block may be about to roll back
        raise


@contextmanager
def _unwinding(connection: Any, attempt: Attempt) -> Iterator[None]:
    """A handler may be stopped half way into or out of atomic(), or in one without a savepoint."""
    blocks, savepoints = len(connection.atomic_blocks), len(connection.savepoint_ids)
    was_atomic = connection.in_atomic_block
    yield
    if attempt.stop_reason is None or connection.connection is None:
        return
    driver_of(connection).await_statement()
    if was_atomic:
        connection.needs_rollback = False
        if savepoint := next(filter(None, connection.savepoint_ids[savepoints:]), None):
            connection.savepoint_rollback(savepoint)
        del connection.atomic_blocks[blocks:], connection.savepoint_ids[savepoints:]
    elif (
        connection.in_atomic_block
        or connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
    ):
        connection.in_atomic_block = False
        connection.close()  # Django starts afresh when it connects again
