"""What each library's adapter does, and what they share."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn

from queuety_pg.database.sqlstates import own_error
from queuety_pg.values.errors import InvalidInput


class Adapter:
    """`fetch` runs a query with %s placeholders, and returns its one value. `execute` sends a
    statement as it stands, taking nothing in it for a placeholder.

    A sync library's adapter overrides those two, and an async one's `afetch` and `aexecute`.
    """

    accepts: ClassVar[tuple[str, ...]]  # classes, as "module:name"

    def __init__(self, given: Any) -> None:
        self.given = given

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        self._refuse_async("adispatch")

    def execute(self, statement: str) -> None:
        self._refuse_async("amigrate")

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await asyncio.to_thread(self.fetch, sql, parameters)

    async def aexecute(self, statement: str) -> None:
        await asyncio.to_thread(self.execute, statement)

    def _refuse_async(self, method: str) -> NoReturn:
        raise InvalidInput(
            f"conn is an async connection ({type(self.given).__name__}); use the async method,"
            f" such as `await app.{method}(...)`"
        )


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
        if own := own_error(*diagnose(error)):
            raise own from error
        raise


def diagnose(error: Exception) -> tuple[str | None, str]:
    """The server's error code and message, if the error came from there."""
    cause: Any = error
    while cause.__cause__ is not None:  # SQLAlchemy and Django wrap the driver's error
        cause = cause.__cause__
    if diagnostic := getattr(cause, "diag", None):  # psycopg and psycopg2
        return diagnostic.sqlstate, diagnostic.message_primary or ""
    return getattr(cause, "sqlstate", None), getattr(cause, "message", None) or ""
