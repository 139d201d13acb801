"""`rolled_back()`: a test whose work on the queue is all undone."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any, cast

from queuety_pg.app import Queuety
from queuety_pg.database.adapters import django
from queuety_pg.database.adapters.adapter import is_instance
from queuety_pg.dispatching.default_app import default_app
from queuety_pg.testing.enclosing.drivers import Driver
from queuety_pg.testing.enclosing.transaction import BorrowedTransaction, ajoin, join
from queuety_pg.values.checks import refuse
from queuety_pg.values.errors import InvalidInput, QueuetyError

_SYNC = ("psycopg:Connection", "sqlalchemy.engine:Connection", *django.Django.accepts)
_ASYNC = ("psycopg:AsyncConnection", "sqlalchemy.ext.asyncio:AsyncConnection", "asyncpg:Connection")


class _Undo(Exception):
    """Each library rolls back a block that an exception leaves."""


@contextmanager
def rolled_back(conn: object, app: Queuety | None = None) -> Iterator[None]:
    """Begins a transaction or savepoint on the connection, and rolls it back at the end. Until
    then the app makes all its calls there, from every thread."""
    with suppress(_Undo), _block(conn, _SYNC):
        with _enclosing(app, conn, join(conn)):
            yield
        raise _Undo


@asynccontextmanager
async def arolled_back(conn: object, app: Queuety | None = None) -> AsyncIterator[None]:
    """As `rolled_back`, on an async connection."""
    with suppress(_Undo):
        async with _block(conn, _ASYNC):
            with _enclosing(app, conn, await ajoin(conn)):
                yield
            raise _Undo


def _block(conn: Any, accepted: tuple[str, ...]) -> Any:
    """The library's own, so that it makes savepoints of the test's blocks."""
    if not is_instance(conn, accepted):
        raise InvalidInput(
            "rolled_back() takes a connection of psycopg, SQLAlchemy or Django, and arolled_back()"
            f" an async one of psycopg, SQLAlchemy or asyncpg; got {type(conn).__name__}. Bind a"
            " session to such a connection, since its own commit could not be undone"
        )
    if is_instance(conn, django.Django.accepts):
        from django.db.transaction import atomic

        return atomic(conn.alias)
    if hasattr(conn, "begin_nested"):
        return conn.begin_nested() if conn.in_transaction() else conn.begin()
    return conn.transaction()


@contextmanager
def _enclosing(app: Queuety | None, conn: object, driver: Driver) -> Iterator[None]:
    if not isinstance(app, Queuety | None):
        refuse("app", "a Queuety app", app)
    if driver.is_idle():
        raise InvalidInput("conn commits each statement; give it another isolation level")
    connector = (app or cast(Queuety, default_app())).internals.connector
    with closing(BorrowedTransaction(conn, driver)) as transaction:
        with connector.enclosed_in(transaction):
            yield
        if driver.is_idle():
            raise QueuetyError(
                "the test has ended the transaction of rolled_back(), so its writes may remain;"
                " commit a session that is bound to the connection, and not the connection itself"
            )
