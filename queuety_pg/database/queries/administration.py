"""An operator's calls."""

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import SECONDS, Row, any_id, queue_or_all
from queuety_pg.values.checks import (
    Duration,
    refuse,
    to_count,
    to_name,
    to_optional_name,
    to_seconds,
)
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.payloads import to_json


def retry(id: int) -> Call[bool]:
    return Call("queuety.retry(%s::bigint)", [any_id(id)])


def retry_buried(queue: str | None) -> Call[int]:
    return Call("queuety.retry_buried(%s)", [queue_or_all(queue)])


def cancel(id: int) -> Call[bool]:
    return Call("queuety.cancel(%s::bigint)", [any_id(id)])


def cancel_batch(id: int) -> Call[bool]:
    return Call("queuety.cancel_batch(%s::bigint)", [any_id(id)])


def recover() -> Call[int]:
    return Call("queuety.recover()")


def pause(queue: str) -> Call[object]:
    return Call("queuety.pause(%s)", [to_name("queue", queue)])


def resume(queue: str) -> Call[object]:
    return Call("queuety.resume(%s)", [to_name("queue", queue)])


def purge(older_than: Duration, status: str | None, queue: str | None) -> Call[int]:
    if status not in (None, "completed", "cancelled", "buried"):
        refuse("status", "completed, cancelled or buried", status)
    values = (
        to_seconds("older_than", older_than),
        to_optional_name("status", status),
        queue_or_all(queue),
    )
    return Call(f"queuety.purge({SECONDS}, %s, %s)", values)


def set_budget(units: int | None, queue: str | None, group: str | None) -> Call[object]:
    if (queue is None) == (group is None):
        raise InvalidInput(
            "a budget belongs to a queue or to a concurrency group; name one of them"
        )
    units = None if units is None else to_count("units", units)
    values = [units, queue_or_all(queue), to_optional_name("group", group)]
    return Call("queuety.set_budget(%s::int, %s, %s)", values)


def set_concurrency_limit(most: int | None, group: str) -> Call[object]:
    return Call("queuety.set_concurrency_limit(%s::int, %s)", [most, group])


def set_rate_limit(
    most: int | None, seconds: float | None, key: str | None, handler: str | None
) -> Call[object]:
    values = [most, seconds, key, handler]
    return Call(f"queuety.set_rate_limit(%s::int, {SECONDS}, %s, %s)", values)


def add_schedule(schedule: Row) -> Call[object]:
    timing = [schedule[key] for key in ("cron", "every", "timezone", "overlap")]
    values = [schedule["name"], to_json(schedule["job"]), *timing]
    return Call(f"queuety.add_schedule(%s, %s::jsonb, %s, {SECONDS}, %s, %s)", values)


def remove_schedule(name: str) -> Call[bool]:
    return Call("queuety.remove_schedule(%s)", [to_name("name", name)])


def run_schedule(name: str) -> Call[int]:
    return Call("queuety.run_schedule(%s)", [to_name("name", name)])


def pause_schedule(name: str) -> Call[bool]:
    return Call("queuety.pause_schedule(%s)", [to_name("name", name)])


def resume_schedule(name: str) -> Call[bool]:
    return Call("queuety.resume_schedule(%s)", [to_name("name", name)])


def grant_role(role: str, kind: str) -> Call[object]:
    return Call("queuety.grant_role(%s, %s)", [to_name("role", role), kind])


def revoke_role(role: str) -> Call[object]:
    return Call("queuety.revoke_role(%s)", [to_name("role", role)])
