"""Calls that add jobs."""

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import Row
from queuety_pg.values.payloads import to_json


def dispatch(item: Row) -> Call[int]:
    options = dict(item)
    values = [options.pop("handler"), to_json(options.pop("payload")), to_json(options)]
    return Call("queuety.dispatch(%s, %s::jsonb, %s::jsonb)", values)


def dispatch_many(items: list[Row]) -> Call[list[int]]:
    return Call("queuety.dispatch_many(%s::jsonb)", [to_json(items)])


def chain(items: list[Row], queue: str | None, catch: str | None) -> Call[int]:
    return Call("queuety.chain(%s::jsonb, %s, %s)", [to_json(items), queue, catch])


def create_batch(
    items: list[Row], callbacks: Row, allows_failures: bool, name: str | None
) -> Call[int]:
    values = [to_json(items), to_json(callbacks), to_json(allows_failures), name]
    return Call("queuety.create_batch(%s::jsonb, %s::jsonb, %s::boolean, %s)", values)
