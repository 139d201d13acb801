"""Which jobs a search, or an action on many jobs, is about."""

from dataclasses import dataclass, fields
from typing import Any

from queuety_pg.values.payloads import to_json


@dataclass(frozen=True, kw_only=True)
class JobFilter:
    """A job must match every field that is not None. The database checks their values."""

    status: str | None = None
    queue: str | None = None
    handler: str | None = None
    payload: Any = None  # contained in the job's, as with jsonb's @>
    search: str | None = None  # a part of its payload or its last error
    error: str | None = None  # a part of its last error
    error_is: str | None = None  # the type of its last error, or that error's first 200 characters
    batch_id: int | None = None
    group: str | None = None
    rate_key: str | None = None
    rate_handler: str | None = None  # under that handler's own rate limit
    order_key: str | None = None
    schedule: str | None = None
    state: str | None = None  # of a pending job: due, delayed, blocked, suspended or expired
    failed: bool | None = None  # whether it has a last error

    def given(self) -> dict[str, Any]:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in values if value is not None}

    def to_json(self) -> str:
        return to_json(self.given())
