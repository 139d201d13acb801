"""The worker protocol."""

from collections.abc import Mapping
from typing import Any

from queuety_pg.database.call import Call, int_array, text_array
from queuety_pg.database.queries.arguments import SECONDS, Ids, Row, text_literal
from queuety_pg.values.payloads import to_json
from queuety_pg.values.results import Result

Completions = tuple[Ids, Ids, Ids, Mapping[int, Any]]  # ids, claims, microseconds, and results

_COMPLETIONS = "%s::bigint[], %s::bigint[], %s::bigint[], %s::jsonb"


def _completions(completions: Completions) -> list[str | None]:
    *arrays, results = completions
    return [*map(int_array, arrays), to_json(results) if results else None]


def register_worker(
    name: str,
    queues: list[str] | None,
    handlers: list[str],
    slots: int,
    lease: float,
    backoff: object,
) -> Call[int]:
    values = [name, text_array(queues), text_array(handlers), slots, lease, to_json(backoff)]
    arguments = f"%s, %s::text[], %s::text[], %s::int, {SECONDS}, %s::jsonb"
    return Call(f"queuety.register_worker({arguments})", values)


def exchange(
    worker_id: int,
    slots: int,
    ahead: int,
    cursor: str | None,
    done: Completions,
    reports: list[Row],
) -> Call[Row]:
    values = [worker_id, slots, ahead, cursor, *_completions(done), to_json(reports)]
    arguments = f"%s::bigint, %s::int, %s::int, %s::jsonb, {_COMPLETIONS}, %s::jsonb"
    return Call(f"queuety.exchange({arguments})", values)


def complete_many(done: Completions) -> Call[list[int]]:
    return Call(f"queuety.complete_many({_COMPLETIONS})", _completions(done))


def complete_before_result(id: int, claim: int, microseconds: int) -> str:
    """A whole statement, so that a COMMIT can be sent along."""
    return f"SELECT queuety.complete_before_result({id:d}, {claim:d}, {microseconds:d})"


def complete_with_result(id: int, claim: int, microseconds: int, result: Result) -> str:
    """A whole statement too."""
    loss, reason = (result.loss, f"it has {result.reason}") if result.loss else (None, None)
    value = text_literal(bytes(result.json or b"null"))
    notes = ", ".join(text_literal(text.encode()) if text else "NULL" for text in (loss, reason))
    arguments = f"{id:d}, {claim:d}, {value}::pg_catalog.jsonb, {microseconds:d}, {notes}"
    return f"SELECT queuety.complete_with_result({arguments})"


def reconcile_claims(worker_id: int, name: str, held: Ids, claims: Ids) -> Call[Row]:
    values = [worker_id, name, int_array(held), int_array(claims)]
    return Call("queuety.reconcile_claims(%s::bigint, %s, %s::bigint[], %s::bigint[])", values)


def adopt_suspect(worker_id: int, from_worker_id: int) -> Call[Row]:
    return Call("queuety.adopt_suspect(%s::bigint, %s::bigint)", [worker_id, from_worker_id])


def any_cancelled(ids: Ids) -> Call[bool]:
    return Call("queuety.any_cancelled(%s::bigint[])", [int_array(ids)])


def heartbeat(worker_ids: Ids, reachable_for: float | None) -> Call[Row]:
    values = [int_array(worker_ids), reachable_for]
    return Call(f"queuety.heartbeat(%s::bigint[], {SECONDS})", values)


def retire_worker(
    id: int, suspects: Ids = (), overdue: Ids = (), cause: str = "ended"
) -> Call[int]:
    values = [id, int_array(suspects), int_array(overdue), cause]
    return Call("queuety.retire_worker(%s::bigint, %s::bigint[], %s::bigint[], %s)", values)


def maintain() -> Call[float]:
    return Call("queuety.maintain()")


def waiting_handlers(queues: list[str] | None) -> Call[list[Row]]:
    return Call("ARRAY(SELECT queuety.waiting_handlers(%s::text[]))", [text_array(queues)])


def due_schedules() -> Call[Row]:
    return Call("queuety.due_schedules()")


def advance_schedules(ticks: list[Row]) -> Call[int]:
    return Call("queuety.advance_schedules(%s::jsonb)", [to_json(ticks)])


def pg_backend_pid() -> Call[int]:
    return Call("pg_catalog.pg_backend_pid()")


def pg_notify(channel: str, payload: str) -> Call[object]:
    return Call("pg_catalog.pg_notify(%s, %s)", [channel, payload])
