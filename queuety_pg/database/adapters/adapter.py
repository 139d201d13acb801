"""What each library's adapter does, and what they share."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from queuety_pg.database.sqlstates import own_error
from queuety_pg.values.errors import InvalidInput


class Adapter:
    """Runs a query with %s placeholders, and returns its one value.

    A sync library's adapter overrides `fetch`, and an async one's `afetch`.
    """

    accepts: ClassVar[tuple[str, ...]]  # classes, as "module:name"

    def __init__(self, given: Any) -> None:
        self.given = given

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        raise InvalidInput(
            f"conn is an async connection ({type(self.given).__name__}); use the async method,"
            " such as `await app.adispatch(...)`"
        )

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await asyncio.to_thread(self.fetch, sql, parameters)


def is_instance(value: object, classes: Iterable[str]) -> bool:
    """Imports nothing: whoever holds an instance has imported its module already."""
    for location in classes:
        module, _, name = location.partition(":")
        if (cls := getattr(sys.modules.get(module), name, None)) and isinstance(value, cls):
            return True
    return False


def number_placeholders(sql: str, template: str) -> str:
    """Replaces each %s with the template, filled in with its position from 1."""
    first, *rest = sql.split("%s")
    return first + "".join(template.format(n) + part for n, part in enumerate(rest, start=1))


def require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise InvalidInput(f"conn must be connected to PostgreSQL, got a connection to {vendor}")


@contextmanager
def own_errors() -> Iterator[None]:
    """Translates errors about the queue. Others are left for the caller's retry logic."""
    try:
        yield
    except Exception as error:
        cause: Any = error
        while cause.__cause__ is not None:  # SQLAlchemy and Django wrap the driver's error
            cause = cause.__cause__
        if diagnostic := getattr(cause, "diag", None):  # psycopg and psycopg2
            sqlstate, message = diagnostic.sqlstate, diagnostic.message_primary
        else:
            sqlstate, message = getattr(cause, "sqlstate", None), getattr(cause, "message", None)
        if own := own_error(sqlstate, message or ""):
            raise own from error
        raise
