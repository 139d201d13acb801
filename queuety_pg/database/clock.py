"""The calls with which `drain()` reaches jobs that are not due yet."""

import msgspec

from queuety_pg.database.call import Call


class TimeStep(msgspec.Struct):
    left: float  # seconds
    clock: str | None  # to be passed to the next step


def skip_next_delay(worker_id: int) -> Call[bool]:
    return Call("queuety.skip_next_delay(%s::bigint)", [worker_id])


def expire_jobs() -> Call[bool]:
    return Call("queuety.expire_jobs()")


def advance_time(worker_id: int, seconds: float, clock: str | None) -> Call[TimeStep]:
    expression = "queuety.advance_time(%s::bigint, %s::float8, %s::text)"
    return Call(expression, [worker_id, seconds, clock], TimeStep)
