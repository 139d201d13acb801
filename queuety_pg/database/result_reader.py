"""Reading the results of a job's parents or a batch's members, a page at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.values.decoding import decode_as
from queuety_pg.values.errors import InvalidInput, QueuetyError, ResultLost
from queuety_pg.values.payloads import to_json
from queuety_pg.values.results import ResultEntry, ResultPage, is_null, result_lost


class ResultReader:
    """It reads in the caller's transaction, since the jobs of a test are visible only there."""

    def __init__(
        self,
        connector: Connector,
        page_at: Callable[[str | None], Call[ResultPage | None]],
        if_unknown: QueuetyError,
        annotation: Any,
    ) -> None:
        self._connector = connector
        self._page_at = page_at
        self._if_unknown = if_unknown
        self._annotation = annotation
        self._values: list[Any] = []

    @classmethod
    def of_parents(cls, connector: Connector, id: int, annotation: Any) -> "ResultReader":
        purged = ResultLost(f"job {id} was purged, and with it the list of its parents")
        return cls(connector, partial(queries.parent_results, id), purged, annotation)

    @classmethod
    def of_batch(cls, connector: Connector, id: int, annotation: Any) -> "ResultReader":
        unknown = InvalidInput(
            f"there is no batch {id}; it may be uncommitted, or retention may have deleted it"
        )
        return cls(connector, partial(queries.batch_results, id), unknown, annotation)

    def read(self) -> list[Any]:
        call: Call[ResultPage | None] | None = self._page_at(None)
        while call:
            call = self._take(self._connector.run_in_transaction(call))
        return self._values

    async def aread(self) -> list[Any]:
        call: Call[ResultPage | None] | None = self._page_at(None)
        while call:
            call = self._take(await self._connector.arun_in_transaction(call))
        return self._values

    def _take(self, page: ResultPage | None) -> Call[ResultPage | None] | None:
        """Returns the call for the next page, if there is one."""
        if page is None:
            raise self._if_unknown
        self._values += map(self._value_of, page.results)
        return None if page.next is None else self._page_at(to_json(page.next))

    def _value_of(self, entry: ResultEntry) -> Any:
        if entry.loss:
            raise result_lost(entry.id, entry.loss, entry.reason)
        if entry.status != "completed" or is_null(entry.value):
            return None
        try:
            return decode_as(self._annotation, entry.value)
        except msgspec.ValidationError as error:
            message = f"the result of job {entry.id} does not fit its annotation: {error}"
            raise InvalidInput(message) from error
