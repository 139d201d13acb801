"""The calls of the dashboard's pages of jobs."""

from typing import Literal

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import Row
from queuety_pg.values.payloads import encode_payload, to_json


def dashboard_buried(queue: str | None, before: int | None, skipped: int) -> Call[Row]:
    return Call("queuety.dashboard_buried(%s, %s::bigint, %s::bigint)", [queue, before, skipped])


def dashboard_actions(id: int, most_descendants: int) -> Call[dict[str, int]]:
    return Call("queuety.dashboard_actions(%s::bigint, %s::int)", [id, most_descendants])


def dashboard_payload_version(id: int) -> Call[str | None]:
    return Call("queuety.dashboard_payload_version(%s::bigint)", [id])


def dashboard_set_payload(
    id: int, payload: object, version: str
) -> Call[Literal["saved", "changed", "wrong status"]]:
    values = [id, to_json(encode_payload(payload)), version]
    return Call("queuety.dashboard_set_payload(%s::bigint, %s::jsonb, %s)", values)
