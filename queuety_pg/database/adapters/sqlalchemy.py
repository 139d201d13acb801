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


class Async(_Unscoped):
    accepts = (
        "sqlalchemy.ext.asyncio:AsyncSession",
        "sqlalchemy.ext.asyncio:async_scoped_session",
        "sqlalchemy.ext.asyncio:AsyncConnection",
    )

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await self.given.run_sync(_fetch, sql, parameters)


def _fetch(given: Any, sql: str, parameters: Sequence[Any]) -> Any:
    from sqlalchemy import Connection, text
    from sqlalchemy.exc import UnboundExecutionError

    try:
        connection = given if isinstance(given, Connection) else given.connection()
    except UnboundExecutionError:
        raise InvalidInput(
            "conn is a session without a single bind; pass the connection to the queue's database,"
            ' such as session.connection(bind_arguments={"mapper": YourModel})'
        ) from None
    require_postgresql(connection.dialect.name)
    # Without the brackets, text() would not take ":p1::text" for a parameter.
    statement = text(number_placeholders(sql, "(:p{})"))
    values = {f"p{number}": value for number, value in enumerate(parameters, start=1)}
    return connection.execute(statement, values).scalar_one()
