"""Calls that read some of the schedules, without their payloads."""

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import Row


def dashboard_schedules(
    search: str | None, show: str | None, after: str | None, most: int
) -> Call[Row]:
    return Call("queuety.dashboard_schedules(%s, %s, %s, %s::int)", [search, show, after, most])


def dashboard_notable_schedules(most: int) -> Call[list[Row]]:
    return Call("queuety.dashboard_notable_schedules(%s::int)", [most])
