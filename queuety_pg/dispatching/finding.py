"""Finding jobs. The database searches a bounded piece with each call, so we call until it ends."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.values.checks import refuse, refuse_unknown, to_count, to_id, to_name
from queuety_pg.values.encoding import UNSTORABLE
from queuety_pg.values.job_filter import JobFilter
from queuety_pg.values.payloads import encode_payload
from queuety_pg.values.records import JobRecord, Status

State = Literal["due", "delayed", "blocked", "suspended", "expired"]

JOBS_PER_CALL = 1000


class FilterArguments(TypedDict, total=False):
    """The fields of a JobFilter, as keyword arguments."""

    status: Status | None
    queue: str | None
    handler: str | None
    payload: object
    search: str | None
    error: str | None
    error_is: str | None
    batch_id: int | None
    group: str | None
    rate_key: str | None
    rate_handler: str | None
    order_key: str | None
    schedule: str | None
    state: State | None
    failed: bool | None


def make_filter(arguments: Mapping[str, Any]) -> JobFilter:
    for name in arguments.keys() - FilterArguments.__annotations__:
        refuse_unknown("filter", name, FilterArguments.__annotations__)
    given = {name: value for name, value in arguments.items() if value is not None}
    return JobFilter(**{name: _checked(name, value) for name, value in given.items()})


def _checked(name: str, value: object) -> Any:
    match name:
        case "payload":
            return encode_payload(value)  # so that it finds what a dispatch of that value stored
        case "batch_id":
            return to_id(name, value)
        case "failed":
            return value if isinstance(value, bool) else refuse(name, "True or False", value)
        case "search" | "error" | "error_is":
            if not isinstance(value, str) or not value or UNSTORABLE.search(value):
                refuse(name, "text that is not empty, without NUL or lone surrogates", value)
            return str.__str__(value)
        case _:
            return to_name(name, value)


class JobFinder:
    """Reads the whole records of the jobs that match, newest first."""

    def __init__(
        self, connector: Connector, wanted: JobFilter, limit: int | None, before: int | None
    ) -> None:
        self._connector = connector
        self._wanted = wanted
        self._limit = None if limit is None else to_count("limit", limit)
        self._before = None if before is None else to_id("before", before)
        self._jobs: list[JobRecord] = []

    def read(self) -> list[JobRecord]:
        while self._take(self._connector.run(self._next_call())):
            pass
        return self._jobs

    async def aread(self) -> list[JobRecord]:
        while self._take(await self._connector.arun(self._next_call())):
            pass
        return self._jobs

    def _next_call(self) -> Call[queries.JobRecordPage]:
        missing = JOBS_PER_CALL if self._limit is None else self._limit - len(self._jobs)
        return queries.find_job_records(self._wanted, self._before, min(missing, JOBS_PER_CALL))

    def _take(self, page: queries.JobRecordPage) -> bool:
        """True if there is more to read."""
        self._jobs += page.jobs
        self._before = page.next
        return page.next is not None and len(self._jobs) != self._limit
