"""The calls with which `drain()` reaches jobs that are not due yet."""

from queuety_pg.database.call import Call


def skip_next_delay(worker_id: int) -> Call[bool]:
    return Call("queuety.skip_next_delay(%s::bigint)", [worker_id])
