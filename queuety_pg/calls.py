"""Calls to the SQL functions, described without I/O so that any driver can make them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from queuety_pg.errors import (
    ClaimLost,
    DatabaseUnavailable,
    InvalidInput,
    QueuetyError,
    SchemaError,
    WorkerLost,
)

T = TypeVar("T")

_OWN_ERRORS: dict[str, type[QueuetyError]] = {
    "QP001": InvalidInput,
    "QP002": ClaimLost,
    "QP003": WorkerLost,
    "QP004": QueuetyError,
}
_MISSING_SCHEMA_OR_FUNCTION = ("3F000", "42883")
_NO_PRIVILEGE = "42501"
# Connections, read-only transactions, rollbacks, resources, locks, shutdowns, I/O, internal errors.
_PASSING_CLASSES = ("08", "25", "40", "53", "55", "57", "58", "XX")


@dataclass(slots=True)
class Call(Generic[T]):
    """One SQL expression with %s placeholders. Its value comes back as JSON text."""

    expression: str
    parameters: Sequence[Any] = ()
    returns: type[T] | Any = Any

    @property
    def sql(self) -> str:
        return "SELECT pg_catalog.to_json(" + self.expression + ")::text"

    @property
    def standalone_sql(self) -> str:
        """For our own connections: one round trip that needs no state in the session, so that it
        works through a pooler and whatever the database's default isolation level."""
        return "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + self.sql

    def decode(self, text: str | bytes | None) -> T:
        return msgspec.json.decode(text or "null", type=self.returns)


def array(numbers: Sequence[int]) -> str:
    """An array literal. Drivers take a microsecond for each element of a list."""
    return "{" + msgspec.json.encode(numbers).decode()[1:-1] + "}"


def own_error(sqlstate: str | None, message: str) -> QueuetyError | None:
    """Our error for one that is about queuety-pg. The caller's driver raises the rest."""
    if sqlstate in _OWN_ERRORS:
        return _OWN_ERRORS[sqlstate](message)
    if sqlstate in _MISSING_SCHEMA_OR_FUNCTION:
        return SchemaError(f"{message}; install or upgrade the schema with `queuety-pg migrate`")
    if sqlstate == _NO_PRIVILEGE:
        return QueuetyError(f"{message}; the schema's owner can allow it with `queuety-pg grant`")
    return None


def translate(error: Any) -> QueuetyError:
    """Our error for any that psycopg raised on one of our own connections."""
    message = " ".join((error.diag.message_primary or str(error)).split())
    if own := own_error(error.sqlstate, message):
        return own
    if error.sqlstate is None or error.sqlstate.startswith(_PASSING_CLASSES):
        return DatabaseUnavailable(f"the database is unavailable: {message}")
    return QueuetyError(f"the database refused the call: {message}")
