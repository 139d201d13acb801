"""What became of a dispatch that was left to a caller's transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from queuety_pg.database import receipts
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.values.errors import DatabaseUnavailable, InvalidInput, SchemaError
from queuety_pg.values.warning import warn

_PATIENCE = 1.0


class Fate:
    """A builder puts one in its request, and the dispatcher gives it any receipt."""

    _connector: Connector
    _receipt: receipts.Receipt | None = None

    def record(self, connector: Connector, receipt: receipts.Receipt) -> int:
        """Returns the id that was dispatched."""
        self._connector, self._receipt = connector, receipt
        return int(receipt["id"])

    def was_rolled_back(self, conn: object | None) -> bool:
        if self._receipt is None:
            return False
        if (conn := self._connector.connection_for(conn)) is not None:
            try:
                return self._heed(self._connector.run_in_transaction(self._ask(_PATIENCE), conn))
            except InvalidInput:
                pass  # it is an async connection, and the pool can answer as well
        with self._unless_it_has_no_database():
            return bool(self._connector.run(self._ask(0)))
        return False

    async def awas_rolled_back(self, conn: object | None) -> bool:
        if self._receipt is None:
            return False
        if (conn := self._connector.connection_for(conn)) is not None:
            return self._heed(await self._connector.arun_in_transaction(self._ask(_PATIENCE), conn))
        with self._unless_it_has_no_database():
            return bool(await self._connector.arun(self._ask(0)))
        return False

    def _ask(self, patience: float) -> Call[bool | None]:
        assert self._receipt is not None
        return receipts.was_rolled_back(self._receipt, patience)

    def _heed(self, answer: bool | None) -> bool:
        if answer is None:
            warn(
                "this was dispatched already, in a transaction that is still open or in another"
                " database, so it is not part of this one; to dispatch it twice, prepare it twice"
            )
        return bool(answer)

    @contextmanager
    def _unless_it_has_no_database(self) -> Iterator[None]:
        """An app that always dispatches on its callers' connections needs no DSN."""
        try:
            yield
        except (DatabaseUnavailable, SchemaError):
            if self._connector.settings.dsn:
                raise
            warn("the app cannot tell whether this dispatch was rolled back; pass conn= again")
