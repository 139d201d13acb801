"""The calls of the dashboard's pages of jobs."""

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import Row


def dashboard_buried(queue: str | None, before: int | None, skipped: int) -> Call[Row]:
    return Call("queuety.dashboard_buried(%s, %s::bigint, %s::bigint)", [queue, before, skipped])


def dashboard_actions(id: int) -> Call[list[str]]:
    return Call("queuety.dashboard_actions(%s::bigint)", [id])
