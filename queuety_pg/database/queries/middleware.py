"""The calls of the built-in middleware."""

from queuety_pg.database.call import Call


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
