"""Every call that the package makes to its SQL functions, under the same names.

Those that take a user's arguments check them, so that a method and its async twin share the checks.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from queuety_pg.database.call import Call, int_array, text_array
from queuety_pg.values.checks import (
    Duration,
    refuse,
    to_count,
    to_id,
    to_name,
    to_optional_name,
    to_seconds,
)
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.payloads import to_json
from queuety_pg.values.records import BatchRecord, JobRecord, ScheduleRecord
from queuety_pg.values.results import Result, ResultPage, ResultState

Row = dict[str, Any]
Ids = Sequence[int]
Completions = tuple[Ids, Ids, Ids, Mapping[int, Any]]  # ids, claims, microseconds, and results
BuriedFilter = Sequence[str | None]  # a queue, a handler and an error, each None for any

_SECONDS = "make_interval(secs => %s::float8)"
_COMPLETIONS = "%s::bigint[], %s::bigint[], %s::bigint[], %s::jsonb"


def _id(value: int) -> int:
    return to_id("id", value, lowest=-(2**63))


def _queue(name: str | None) -> str | None:
    return to_optional_name("queue", name)


def _completions(completions: Completions) -> list[str | None]:
    *arrays, results = completions
    return [*map(int_array, arrays), to_json(results) if results else None]


# Dispatching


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


# Reading


def schema_version() -> Call[Row]:
    return Call("queuety.schema_version()")


def get_job(id: int) -> Call[JobRecord | None]:
    return Call("queuety.get_job(%s::bigint)", [_id(id)], JobRecord | None)


def get_result(id: int) -> Call[ResultState | None]:
    return Call("queuety.get_result(%s::bigint)", [_id(id)], ResultState | None)


def parent_results(id: int, cursor: str | None) -> Call[ResultPage | None]:
    return Call("queuety.parent_results(%s::bigint, %s::jsonb)", [id, cursor], ResultPage | None)


def batch_results(id: int, cursor: str | None) -> Call[ResultPage | None]:
    values = [_id(id), cursor]
    return Call("queuety.batch_results(%s::bigint, %s::jsonb)", values, ResultPage | None)


def get_batch(id: int) -> Call[BatchRecord | None]:
    return Call("queuety.get_batch(%s::bigint)", [_id(id)], BatchRecord | None)


def last_failure(id: int) -> Call[Row | None]:
    return Call("queuety.last_failure(%s::bigint)", [_id(id)])


def inspect(id: int, returns: Any = Any) -> Call[Row | None]:
    return Call("queuety.inspect(%s::bigint)", [id], returns)


def stats(queue: str | None) -> Call[dict[str, int]]:
    return Call("queuety.stats(%s)", [_queue(queue)])


def buried_jobs(queue: str | None) -> Call[list[JobRecord]]:
    return Call("queuety.buried_jobs(%s)", [_queue(queue)], list[JobRecord])


def list_jobs(
    queue: str | None, status: str | None, handler: str | None, before: int | None, most: int
) -> Call[Row]:
    values = [_queue(queue), status, to_optional_name("handler", handler), before, most]
    return Call("queuety.list_jobs(%s, %s, %s, %s::bigint, %s::int)", values)


def list_budgets() -> Call[list[Row]]:
    return Call("queuety.list_budgets()")


def list_limits() -> Call[list[Row]]:
    return Call("queuety.list_limits()")


def list_schedules() -> Call[list[ScheduleRecord]]:
    return Call("queuety.list_schedules()", returns=list[ScheduleRecord])


def overview() -> Call[dict[str, list[Row]]]:
    return Call("queuety.overview()")


def handler_metrics(seconds: float, queue: str | None) -> Call[list[Row]]:
    return Call(f"queuety.handler_metrics({_SECONDS}, %s)", [seconds, _queue(queue)])


def waiting_cycles(is_thorough: bool) -> Call[list[str]]:
    return Call("queuety.waiting_cycles(%s::boolean)", [is_thorough])


def sequence_health() -> Call[Row]:
    return Call("queuety.sequence_health()")


def vacuum_health() -> Call[Row]:
    return Call("queuety.vacuum_health()")


def check_installation() -> Call[list[Row]]:
    return Call("queuety.check_installation()")


def own_access() -> Call[Row]:
    """Reads only the catalogs, so that it works for a role that can call nothing of ours."""
    return Call("""(SELECT access FROM (
        SELECT current_user AS role, pg_catalog.pg_get_userbyid(p.proowner) AS owner,
            pg_catalog.has_function_privilege('public', p.oid, 'EXECUTE') AS is_open_to_public
        FROM pg_catalog.pg_namespace n LEFT JOIN pg_catalog.pg_proc p
            ON p.pronamespace = n.oid AND p.proname = 'schema_version'
        WHERE n.nspname = 'queuety' LIMIT 1) access)""")


# Administration


def retry(id: int) -> Call[bool]:
    return Call("queuety.retry(%s::bigint)", [_id(id)])


def retry_buried(queue: str | None) -> Call[int]:
    return Call("queuety.retry_buried(%s)", [_queue(queue)])


def cancel(id: int) -> Call[bool]:
    return Call("queuety.cancel(%s::bigint)", [_id(id)])


def cancel_batch(id: int) -> Call[bool]:
    return Call("queuety.cancel_batch(%s::bigint)", [_id(id)])


def recover() -> Call[int]:
    return Call("queuety.recover()")


def pause(queue: str) -> Call[object]:
    return Call("queuety.pause(%s)", [to_name("queue", queue)])


def resume(queue: str) -> Call[object]:
    return Call("queuety.resume(%s)", [to_name("queue", queue)])


def purge(older_than: Duration, status: str | None, queue: str | None) -> Call[int]:
    if status not in (None, "completed", "cancelled", "buried"):
        refuse("status", "completed, cancelled or buried", status)
    values = to_seconds("older_than", older_than), to_optional_name("status", status), _queue(queue)
    return Call(f"queuety.purge({_SECONDS}, %s, %s)", values)


def set_budget(units: int | None, queue: str | None, group: str | None) -> Call[object]:
    if (queue is None) == (group is None):
        raise InvalidInput(
            "a budget belongs to a queue or to a concurrency group; name one of them"
        )
    units = None if units is None else to_count("units", units)
    values = [units, _queue(queue), to_optional_name("group", group)]
    return Call("queuety.set_budget(%s::int, %s, %s)", values)


def set_concurrency_limit(most: int | None, group: str) -> Call[object]:
    return Call("queuety.set_concurrency_limit(%s::int, %s)", [most, group])


def set_rate_limit(
    most: int | None, seconds: float | None, key: str | None, handler: str | None
) -> Call[object]:
    values = [most, seconds, key, handler]
    return Call(f"queuety.set_rate_limit(%s::int, {_SECONDS}, %s, %s)", values)


def add_schedule(schedule: Row) -> Call[object]:
    timing = [schedule[key] for key in ("cron", "every", "timezone", "overlap")]
    values = [schedule["name"], to_json(schedule["job"]), *timing]
    return Call(f"queuety.add_schedule(%s, %s::jsonb, %s, {_SECONDS}, %s, %s)", values)


def remove_schedule(name: str) -> Call[bool]:
    return Call("queuety.remove_schedule(%s)", [to_name("name", name)])


def grant_role(role: str, kind: str) -> Call[object]:
    return Call("queuety.grant_role(%s, %s)", [to_name("role", role), kind])


def revoke_role(role: str) -> Call[object]:
    return Call("queuety.revoke_role(%s)", [to_name("role", role)])


# Publishing


def is_published(handler: str) -> Call[bool]:
    return Call("queuety.is_published(%s)", [handler])


def publish(settings_by_handler: Mapping[str, Any]) -> Call[object]:
    return Call("queuety.publish(%s::jsonb)", [to_json(settings_by_handler)])


def begin_publication(lease: float | None, id: int | None = None) -> Call[int]:
    return Call(f"queuety.begin_publication({_SECONDS}, %s::bigint)", [lease, id])


def renew_publication(id: int, lease: float) -> Call[bool]:
    return Call(f"queuety.renew_publication(%s::bigint, {_SECONDS})", [id, lease])


def declare(publisher_id: int, kind: str, declared: Row) -> Call[object]:
    values = [publisher_id, kind, to_json(declared)]
    return Call("queuety.declare(%s::bigint, %s, %s::jsonb)", values)


def apply_declarations(reachable_for: float | None = None) -> Call[str]:
    return Call(f"queuety.apply_declarations({_SECONDS})", [reachable_for])


def disagreements() -> Call[list[Row]]:
    return Call("queuety.disagreements()")


def schedules_fingerprint() -> Call[str]:
    return Call("queuety.schedules_fingerprint()")


def undeclared_schedules() -> Call[list[str]]:
    return Call("queuety.undeclared_schedules()")


def prune_schedules(publisher_id: int) -> Call[dict[str, list[str]]]:
    return Call("queuety.prune_schedules(%s::bigint)", [publisher_id])


# The worker protocol


def register_worker(
    name: str,
    queues: list[str] | None,
    handlers: list[str],
    slots: int,
    lease: float,
    backoff: object,
) -> Call[int]:
    values = [name, text_array(queues), text_array(handlers), slots, lease, to_json(backoff)]
    arguments = f"%s, %s::text[], %s::text[], %s::int, {_SECONDS}, %s::jsonb"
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
    value = _text_literal(bytes(result.json or b"null"))
    notes = ", ".join(_text_literal(text.encode()) if text else "NULL" for text in (loss, reason))
    arguments = f"{id:d}, {claim:d}, {value}::pg_catalog.jsonb, {microseconds:d}, {notes}"
    return f"SELECT queuety.complete_with_result({arguments})"


def _text_literal(utf8: bytes) -> str:
    """Base64 means the same whatever encoding and quoting rules a handler's session has set."""
    data = f"pg_catalog.decode('{b64encode(utf8).decode()}', 'base64')"
    return f"pg_catalog.convert_from({data}, 'UTF8')"


def reconcile_claims(worker_id: int, name: str, held: Ids, claims: Ids) -> Call[Row]:
    values = [worker_id, name, int_array(held), int_array(claims)]
    return Call("queuety.reconcile_claims(%s::bigint, %s, %s::bigint[], %s::bigint[])", values)


def adopt_suspect(worker_id: int, from_worker_id: int) -> Call[Row]:
    return Call("queuety.adopt_suspect(%s::bigint, %s::bigint)", [worker_id, from_worker_id])


def any_cancelled(ids: Ids) -> Call[bool]:
    return Call("queuety.any_cancelled(%s::bigint[])", [int_array(ids)])


def heartbeat(worker_ids: Ids, reachable_for: float | None) -> Call[Row]:
    values = [int_array(worker_ids), reachable_for]
    return Call(f"queuety.heartbeat(%s::bigint[], {_SECONDS})", values)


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


# The built-in middleware


def pass_rate_limit(id: int, claim: int, most: int, seconds: float) -> Call[float]:
    arguments = "%s::bigint, %s::bigint, %s::int, %s::float8"
    return Call(f"queuety.pass_rate_limit({arguments})", [id, claim, most, seconds])


def throttle_wait(handler: str, most: int, seconds: float) -> Call[float]:
    return Call("queuety.throttle_wait(%s, %s::int, %s::float8)", [handler, most, seconds])


def count_exception(handler: str, seconds: float) -> Call[object]:
    return Call("queuety.count_exception(%s, %s::float8)", [handler, seconds])


def try_lock(id: int, claim: int, key: str, wait: bool) -> Call[bool]:
    return Call("queuety.try_lock(%s::bigint, %s::bigint, %s, %s::boolean)", [id, claim, key, wait])


def unlock(id: int, claim: int, key: str) -> Call[object]:
    return Call("queuety.unlock(%s::bigint, %s::bigint, %s)", [id, claim, key])


# The dashboard


def dashboard_activity(bucket_seconds: int, buckets: int) -> Call[Row]:
    return Call("queuety.dashboard_activity(%s::int, %s::int)", [bucket_seconds, buckets])


def dashboard_jobs(ids: Ids) -> Call[list[Row]]:
    return Call("queuety.dashboard_jobs(%s::bigint[])", [int_array(ids)])


def dashboard_limits(most: int) -> Call[list[Row]]:
    return Call("queuety.dashboard_limits(%s::int)", [most])


def dashboard_batches(before: int | None, most: int) -> Call[list[Row]]:
    return Call("queuety.dashboard_batches(%s::bigint, %s::int)", [before, most])


def dashboard_buried_groups(queue: str | None) -> Call[list[Row]]:
    return Call("queuety.dashboard_buried_groups(%s)", [queue])


def dashboard_buried_jobs(wanted: BuriedFilter, before: int | None, most: int) -> Call[Row]:
    values = [*wanted, before, most]
    return Call("queuety.dashboard_buried_jobs(%s, %s, %s, %s::bigint, %s::int)", values)


def dashboard_retry_matching(wanted: BuriedFilter, before: int | None) -> Call[Row]:
    return Call("queuety.dashboard_retry_matching(%s, %s, %s, %s::bigint)", [*wanted, before])
