"""SQLAlchemy's sessions and connections, on any of its PostgreSQL drivers.

Calls go through SQLAlchemy, not the driver beneath it, since SQLAlchemy sends BEGIN and SAVEPOINT
only when it next runs a statement itself.
"""

from collections.abc import Sequence
from typing import Any

from queuety_pg.database.adapters.adapter import Adapter, number_placeholders, require_postgresql
from queuety_pg.values.errors import InvalidInput


class _Unscoped(Adapter):
    def __init__(self, given: Any) -> None:
        # Calling a scoped session gives the current one. On another thread it would be another.
        super().__init__(given() if callable(given) else given)


class Sync(_Unscoped):
    accepts = (
        "sqlalchemy.orm:Session",
        "sqlalchemy.orm:scoped_session",
        "sqlalchemy.engine:Connection",
    )

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return _fetch(self.given, sql, parameters)

    def execute(self, statement: str) -> None:
        _execute(self.given, statement)


class Async(_Unscoped):
    accepts = (
        "sqlalchemy.ext.asyncio:AsyncSession",
        "sqlalchemy.ext.asyncio:async_scoped_session",
        "sqlalchemy.ext.asyncio:AsyncConnection",
    )

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await self.given.run_sync(_fetch, sql, parameters)

    async def aexecute(self, statement: str) -> None:
        await self.given.run_sync(_execute, statement)


class Offline(Adapter):
    """What Alembic's `op.get_bind()` gives under --sql. It writes each statement out."""

    accepts = ("sqlalchemy.engine.mock:MockConnection",)

    def execute(self, statement: str) -> None:
        from sqlalchemy.ext.compiler import compiles
        from sqlalchemy.schema import ExecutableDDLElement

        require_postgresql(self.given.dialect.name)

        # text() and DDL() would double each % for most drivers, though no driver will read this.
        class Verbatim(ExecutableDDLElement):
            inherit_cache = False

        compiles(Verbatim)(lambda *_, **__: statement)
        self.given.execute(Verbatim())


def _connection(given: Any) -> Any:
    from sqlalchemy import Connection
    from sqlalchemy.exc import UnboundExecutionError

    try:
        connection = given if isinstance(given, Connection) else given.connection()
    except UnboundExecutionError:
        raise InvalidInput(
            "conn is a session without a single bind; pass the connection to the queue's database,"
            ' such as session.connection(bind_arguments={"mapper": YourModel})'
        ) from None
    require_postgresql(connection.dialect.name)
    return connection


def _fetch(given: Any, sql: str, parameters: Sequence[Any]) -> Any:
    from sqlalchemy import text

    # Without the brackets, text() would not take ":p1::text" for a parameter.
    statement = text(number_placeholders(sql, "(:p{})"))
    values = {f"p{number}": value for number, value in enumerate(parameters, start=1)}
    return _connection(given).execute(statement, values).scalar_one()


def _execute(given: Any, statement: str) -> None:
    from sqlalchemy.exc import StatementError

    try:
        _connection(given).exec_driver_sql(statement, execution_options={"no_parameters": True})
    except StatementError as error:
        error.statement = None  # its message would quote thousands of lines
        raise
