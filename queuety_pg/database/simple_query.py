"""Making a call through libpq's own interface.

psycopg's cursors adapt types and build rows, which a call does not need. On a short call, that took
more of the client's time than all the rest.
"""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import generators, pq
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGconn, PGresult


def fetch_value(
    connection: psycopg.Connection[Any], sql: str, parameters: Sequence[str | None]
) -> bytes | None:
    """Runs the statements in one round trip. Ctrl-C cancels them, as it does with a cursor."""
    pgconn = connection.pgconn
    pgconn.send_query(with_literals(pgconn, sql, parameters))
    return last_value(connection.wait(generators.execute(pgconn)))


def with_literals(pgconn: PGconn, sql: str, parameters: Sequence[str | None]) -> bytes:
    """Puts the quoted parameters in place of each %s. The connection's encoding must be UTF-8."""
    if not parameters:
        return sql.encode()
    if any(value and "\0" in value for value in parameters):  # libpq would cut it off there
        raise psycopg.DataError("PostgreSQL text fields cannot contain NUL (0x00) bytes")
    quote = pq.Escaping(pgconn).escape_literal
    return sql.encode() % tuple([b"NULL" if v is None else quote(v.encode()) for v in parameters])


def last_value(results: list[PGresult]) -> bytes | None:
    """The one value of the last statement that has a row, unless a statement has failed."""
    for result in results:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return next((result.get_value(0, 0) for result in reversed(results) if result.ntuples), None)
