"""The dashboard's calls."""

from collections.abc import Sequence

from queuety_pg.database.call import Call, int_array
from queuety_pg.database.queries.arguments import Ids, Row

BuriedFilter = Sequence[str | None]  # a queue, a handler and an error, each None for any


def dashboard_completions(
    bucket_seconds: int, buckets: int, most_queues: int | None = None
) -> Call[Row]:
    values = [bucket_seconds, buckets, most_queues]
    return Call("queuety.dashboard_completions(%s::int, %s::int, %s::int)", values)


def dashboard_failures(
    bucket_seconds: int, buckets: int, most: int, most_queues: int | None = None
) -> Call[Row]:
    values = [bucket_seconds, buckets, most, most_queues]
    return Call("queuety.dashboard_failures(%s::int, %s::int, %s::int, %s::int)", values)


def find_limits(
    search: str | None = None, by_waiting: bool = False, skipped: int = 0, most: int = 50
) -> Call[Row]:
    values = [search, by_waiting, skipped, most]
    return Call("queuety.find_limits(%s, %s::boolean, %s::int, %s::int)", values)


def find_batches(
    search: str | None = None,
    running_before: int | None = None,
    before_id: int | None = None,
    most: int = 50,
) -> Call[Row]:
    values = [search, running_before, before_id, most]
    return Call("queuety.find_batches(%s, %s::bigint, %s::bigint, %s::int)", values)


def dashboard_jobs(ids: Ids) -> Call[list[Row]]:
    return Call("queuety.dashboard_jobs(%s::bigint[])", [int_array(ids)])


def dashboard_retry_matching(wanted: BuriedFilter, before: int | None) -> Call[Row]:
    return Call("queuety.dashboard_retry_matching(%s, %s, %s, %s::bigint)", [*wanted, before])
