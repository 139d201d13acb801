"""Schedules as the SQL takes them: {"name", "job", "cron", "every", "timezone", "overlap"}."""

from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

from queuety_pg.dispatching.items import FindHandler, JobTemplate, to_later_item
from queuety_pg.values.checks import Duration, refuse, refuse_unknown, to_name, to_seconds
from queuety_pg.values.cron import next_tick, to_zone
from queuety_pg.values.errors import InvalidInput


class Timing(TypedDict, total=False):
    cron: str | None
    every: Duration | None
    timezone: str
    overlap: Literal["allow", "skip"]


def make_schedule(find: FindHandler, name: str, job: JobTemplate, timing: Timing) -> dict[str, Any]:
    name = to_name("a schedule's name", name)
    try:
        item = to_later_item(find, job, "overlap='skip' keeps runs apart")
        if "run_at" in item:
            raise InvalidInput("its job cannot have a run_at")
        if "expires_at" in item:
            raise InvalidInput("its job cannot have an expires_at; use expires_in")
        return {"name": name, "job": item, **_check_timing(timing)}
    except InvalidInput as error:
        raise InvalidInput(f"schedule {name!r}: {error}") from None


def _check_timing(timing: Timing) -> dict[str, Any]:
    for key in timing.keys() - Timing.__annotations__:
        refuse_unknown("argument", key, Timing.__annotations__)
    cron, every = timing.get("cron"), timing.get("every")
    timezone, overlap = timing.get("timezone", "UTC"), timing.get("overlap", "allow")
    if (cron is None) == (every is None):
        raise InvalidInput("give either cron or every")
    if overlap not in ("allow", "skip"):
        refuse("overlap", "'allow' or 'skip'", overlap)
    to_zone(timezone := to_name("timezone", timezone))
    if cron is not None:
        next_tick(cron := to_name("cron", cron), timezone, datetime.now(UTC))
    seconds = None if every is None else to_seconds("every", every, lowest=1)
    return {"cron": cron, "every": seconds, "timezone": timezone, "overlap": overlap}
