"""Django's connections, of which each thread has its own."""

from collections.abc import Callable, Sequence
from typing import Any

from queuety_pg.database.adapters.adapter import Adapter, require_postgresql


class Django(Adapter):
    accepts = (
        "django.utils.connection:ConnectionProxy",  # django.db.connection
        "django.db.backends.base.base:BaseDatabaseWrapper",  # django.db.connections[alias]
    )

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        require_postgresql(self.given.vendor)
        with self.given.cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetchone()[0]

    def execute(self, statement: str) -> None:
        require_postgresql(self.given.vendor)
        with self.given.cursor() as cursor:
            cursor.execute(statement)

    async def afetch(self, sql: str, parameters: Sequence[Any]) -> Any:
        return await self._on_its_thread(lambda adapter: adapter.fetch(sql, parameters))

    async def aexecute(self, statement: str) -> None:
        await self._on_its_thread(lambda adapter: adapter.execute(statement))

    async def _on_its_thread(self, use: Callable[[Adapter], Any]) -> Any:
        from asgiref.sync import sync_to_async
        from django.db import connections

        alias = self.given.alias
        # As the async ORM does: on the thread that has the transaction, with its connection.
        return await sync_to_async(lambda: use(Django(connections[alias])))()
