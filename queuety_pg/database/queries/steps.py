"""The calls of a job that has steps, and of those who signal it."""

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import any_id
from queuety_pg.values.checks import to_name
from queuety_pg.values.payloads import to_json


def signal(id: int, name: str, value: object) -> Call[bool]:
    values = [any_id(id), to_name("name", name), to_json(value)]
    return Call("queuety.signal(%s::bigint, %s, %s::jsonb)", values)


def retry_from_step(id: int, step: str) -> Call[bool]:
    values = [any_id(id), to_name("from_step", step)]
    return Call("queuety.retry_from_step(%s::bigint, %s)", values)
