"""The app's methods for recurring jobs."""

from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, Unpack

from queuety_pg.calls import Call
from queuety_pg.client import Client
from queuety_pg.cron import next_tick, to_zone
from queuety_pg.errors import InvalidInput
from queuety_pg.items import JobLike, to_item
from queuety_pg.job import Job
from queuety_pg.options import Duration, refuse, refuse_unknown, to_name, to_seconds
from queuety_pg.payloads import to_json
from queuety_pg.records import ScheduleRecord
from queuety_pg.registry import Registry
from queuety_pg.steps import Steps, awaitable, blocking


class Timing(TypedDict, total=False):
    cron: str | None
    every: Duration | None
    timezone: str
    overlap: Literal["allow", "skip"]


class Scheduling(Client, Registry):
    def schedule(self, name: str, job: "JobLike | type[Job]", **timing: Unpack[Timing]) -> None:
        """Declares a recurring job. Workers and `migrate --app` store it in the database."""
        schedule = self._check_schedule(name, job, timing)
        if name in self._schedules:
            raise InvalidInput(f"schedule {name!r} is already declared; give one another name")
        self._schedules[name] = schedule

    def _add_schedule(
        self, name: str, job: "JobLike | type[Job]", **timing: Unpack[Timing]
    ) -> Steps[None]:
        """Stores a schedule now, in place of any with this name."""
        schedule = self._check_schedule(name, job, timing)
        schedule["job"] = to_json(schedule["job"])
        expression = "queuety.add_schedule(%s, %s, %s, make_interval(secs => %s), %s, %s)"
        yield from self._ask(Call(expression, list(schedule.values())))

    def _remove_schedule(self, name: str) -> Steps[bool]:
        """False if there is no such schedule. A worker whose app declares it stores it again."""
        return self._ask(Call("queuety.remove_schedule(%s)", [to_name("name", name)]))

    def _list_schedules(self) -> Steps[list[ScheduleRecord]]:
        """The schedules in the database."""
        return self._ask(Call("queuety.list_schedules()", returns=list[ScheduleRecord]))

    add_schedule, aadd_schedule = blocking(_add_schedule), awaitable(_add_schedule)
    remove_schedule, aremove_schedule = blocking(_remove_schedule), awaitable(_remove_schedule)
    schedules, aschedules = blocking(_list_schedules), awaitable(_list_schedules)

    def _check_schedule(
        self, name: str, job: "JobLike | type[Job]", timing: Timing
    ) -> dict[str, Any]:
        to_name("a schedule's name", name)
        try:
            item = to_item(self, job() if isinstance(job, type) else job)
            if item.keys() & {"is_unique", "unique_key", "after", "run_at"}:
                raise InvalidInput(
                    "its job cannot be unique, or have parents or a run_at; overlap='skip' keeps"
                    " runs apart"
                )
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
    to_zone(to_name("timezone", timezone))
    if cron is not None:
        next_tick(to_name("cron", cron), timezone, datetime.now(UTC))
    seconds = None if every is None else to_seconds("every", every, lowest=1)
    return {"cron": cron, "every": seconds, "timezone": timezone, "overlap": overlap}
