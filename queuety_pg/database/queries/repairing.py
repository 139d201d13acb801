"""The calls that repair one job, and those that act on many."""

from queuety_pg.database.call import Call, int_array
from queuety_pg.database.queries.arguments import Ids, Row, any_id
from queuety_pg.values.job_filter import JobFilter
from queuety_pg.values.payloads import encode_payload, to_json


def run_now(id: int) -> Call[bool]:
    return Call("queuety.run_now(%s::bigint)", [any_id(id)])


def set_payload(id: int, payload: object) -> Call[bool]:
    values = [any_id(id), to_json(encode_payload(payload))]
    return Call("queuety.set_payload(%s::bigint, %s::jsonb)", values)


def rerun(id: int) -> Call[int]:
    return Call("queuety.rerun(%s::bigint)", [any_id(id)])


def skip(id: int) -> Call[bool]:
    return Call("queuety.skip(%s::bigint)", [any_id(id)])


def discard(id: int) -> Call[bool]:
    return Call("queuety.discard(%s::bigint)", [any_id(id)])


def select_jobs(action: str, wanted: JobFilter, before: int | None) -> Call[Row]:
    values = [action, wanted.to_json(), before]
    return Call("queuety.select_jobs(%s, %s::jsonb, %s::bigint)", values)


def descendants_of(action: str, ids: Ids) -> Call[list[int]]:
    return Call("queuety.descendants_of(%s, %s::bigint[])", [action, int_array(ids)])


def act_on_jobs(action: str, ids: Ids, wanted: JobFilter | None) -> Call[Row]:
    values = [action, int_array(ids), wanted and wanted.to_json()]
    return Call("queuety.act_on_jobs(%s, %s::bigint[], %s::jsonb)", values)
