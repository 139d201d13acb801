"""Our errors for PostgreSQL's error codes."""

import psycopg

from queuety_pg.values import errors
from queuety_pg.values.errors import DatabaseUnavailable, QueuetyError, SchemaError

_OWN_ERRORS: dict[str, type[QueuetyError]] = {
    "QP001": errors.InvalidInput,
    "QP002": errors.ClaimLost,
    "QP003": errors.WorkerLost,
    "QP004": QueuetyError,
}
_MISSING_SCHEMA_OR_FUNCTION = ("3F000", "42883")
_NO_PRIVILEGE = "42501"
# A broken connection, a read-only server, too many connections, and a shutdown.
_OUTAGE = ("08", "25006", "53300", "57P")
# The server is up, and the call may work next time: aborted transactions, deadlocks, a lack of
# resources, locks, timeouts, I/O and internal errors.
_TRANSIENT = ("25", "40", "53", "55006", "55P", "57", "58", "XX")


def own_error(sqlstate: str | None, message: str) -> QueuetyError | None:
    """Our error for one that is about queuety-pg, or else None."""
    if sqlstate in _OWN_ERRORS:
        return _OWN_ERRORS[sqlstate](message)
    if sqlstate in _MISSING_SCHEMA_OR_FUNCTION:
        return SchemaError(f"{message}; install or upgrade the schema with `queuety-pg migrate`")
    if sqlstate == _NO_PRIVILEGE:
        return QueuetyError(f"{message}; the schema's owner can allow it with `queuety-pg grant`")
    return None


def translate(error: psycopg.Error) -> QueuetyError:
    """Our error for any that psycopg raised on one of our own connections."""
    message = " ".join((error.diag.message_primary or str(error)).split())
    if own := own_error(error.sqlstate, message):
        return own
    if error.sqlstate is None or error.sqlstate.startswith(_OUTAGE):
        return DatabaseUnavailable(f"the database is unavailable: {message}")
    if error.sqlstate.startswith(_TRANSIENT):
        return errors.TransientError(f"the database could not finish the call: {message}")
    return QueuetyError(f"the database refused the call: {message}")
