"""Calls that publish an app's settings and schedules."""

from collections.abc import Mapping
from typing import Any

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import SECONDS, Row
from queuety_pg.values.payloads import to_json


def is_published(handler: str) -> Call[bool]:
    return Call("queuety.is_published(%s)", [handler])


def publish(settings_by_handler: Mapping[str, Any]) -> Call[object]:
    return Call("queuety.publish(%s::jsonb)", [to_json(settings_by_handler)])


def begin_publication(lease: float | None, id: int | None = None) -> Call[int]:
    return Call(f"queuety.begin_publication({SECONDS}, %s::bigint)", [lease, id])


def renew_publication(id: int, lease: float) -> Call[bool]:
    return Call(f"queuety.renew_publication(%s::bigint, {SECONDS})", [id, lease])


def declare(publisher_id: int, kind: str, declared: Row) -> Call[object]:
    values = [publisher_id, kind, to_json(declared)]
    return Call("queuety.declare(%s::bigint, %s, %s::jsonb)", values)


def apply_declarations(reachable_for: float | None = None) -> Call[str]:
    return Call(f"queuety.apply_declarations({SECONDS})", [reachable_for])


def disagreements() -> Call[list[Row]]:
    return Call("queuety.disagreements()")


def schedules_fingerprint() -> Call[str]:
    return Call("queuety.schedules_fingerprint()")


def undeclared_schedules() -> Call[list[str]]:
    return Call("queuety.undeclared_schedules()")


def prune_schedules(publisher_id: int) -> Call[dict[str, list[str]]]:
    return Call("queuety.prune_schedules(%s::bigint)", [publisher_id])
