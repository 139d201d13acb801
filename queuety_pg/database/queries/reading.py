"""Calls that only read."""

from dataclasses import dataclass
from typing import Any

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import SECONDS, Row, any_id, queue_or_all
from queuety_pg.values.checks import to_optional_name
from queuety_pg.values.job_filter import JobFilter
from queuety_pg.values.records import BatchRecord, JobRecord, ScheduleRecord
from queuety_pg.values.results import ResultPage, ResultState


@dataclass(frozen=True)
class JobRecordPage:
    jobs: list[JobRecord]
    next: int | None  # the `before` of the next page; None after the last


def schema_version() -> Call[Row]:
    return Call("queuety.schema_version()")


def get_job(id: int) -> Call[JobRecord | None]:
    return Call("queuety.get_job(%s::bigint)", [any_id(id)], JobRecord | None)


def get_result(id: int) -> Call[ResultState | None]:
    return Call("queuety.get_result(%s::bigint)", [any_id(id)], ResultState | None)


def parent_results(id: int, cursor: str | None) -> Call[ResultPage | None]:
    return Call("queuety.parent_results(%s::bigint, %s::jsonb)", [id, cursor], ResultPage | None)


def batch_results(id: int, cursor: str | None) -> Call[ResultPage | None]:
    values = [any_id(id), cursor]
    return Call("queuety.batch_results(%s::bigint, %s::jsonb)", values, ResultPage | None)


def get_batch(id: int) -> Call[BatchRecord | None]:
    return Call("queuety.get_batch(%s::bigint)", [any_id(id)], BatchRecord | None)


def last_failure(id: int) -> Call[Row | None]:
    return Call("queuety.last_failure(%s::bigint)", [any_id(id)])


def inspect(id: int, returns: Any = Any) -> Call[Row | None]:
    return Call("queuety.inspect(%s::bigint)", [id], returns)


def stats(queue: str | None) -> Call[dict[str, int]]:
    return Call("queuety.stats(%s)", [queue_or_all(queue)])


def buried_jobs(queue: str | None) -> Call[list[JobRecord]]:
    return Call("queuety.buried_jobs(%s)", [queue_or_all(queue)], list[JobRecord])


def list_jobs(
    queue: str | None, status: str | None, handler: str | None, before: int | None, most: int
) -> Call[Row]:
    values = [queue_or_all(queue), status, to_optional_name("handler", handler), before, most]
    return Call("queuety.list_jobs(%s, %s, %s, %s::bigint, %s::int)", values)


def find_jobs(filter: JobFilter, before: int | None, most: int) -> Call[Row]:
    values = [filter.to_json(), before, most]
    return Call("queuety.find_jobs(%s::jsonb, %s::bigint, %s::int)", values)


def find_job_records(filter: JobFilter, before: int | None, most: int) -> Call[JobRecordPage]:
    values = [filter.to_json(), before, most]
    return Call("queuety.find_job_records(%s::jsonb, %s::bigint, %s::int)", values, JobRecordPage)


def list_budgets() -> Call[list[Row]]:
    return Call("queuety.list_budgets()")


def list_limits() -> Call[list[Row]]:
    return Call("queuety.list_limits()")


def list_schedules() -> Call[list[ScheduleRecord]]:
    return Call("queuety.list_schedules()", returns=list[ScheduleRecord])


def overview() -> Call[dict[str, list[Row]]]:
    return Call("queuety.overview()")


def backlog() -> Call[list[Row]]:
    return Call("ARRAY(SELECT b FROM queuety.read_backlog() b)")


def handler_metrics(seconds: float, queue: str | None) -> Call[list[Row]]:
    return Call(f"queuety.handler_metrics({SECONDS}, %s)", [seconds, queue_or_all(queue)])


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
