"""Setting run-time limits, which outweigh those that jobs and handlers carry."""

from dataclasses import dataclass
from typing import Literal

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.values.checks import refuse, to_count, to_name, to_span
from queuety_pg.values.errors import InvalidInput


@dataclass(frozen=True)
class LimitChange:
    kind: Literal["group", "key", "handler"]
    name: str
    limit: int | None  # None removes it
    seconds: float | None = None  # the length of a rate limit's window

    def call(self) -> Call[object]:
        if self.kind == "group":
            return queries.set_concurrency_limit(self.limit, self.name)
        key, handler = (self.name, None) if self.kind == "key" else (None, self.name)
        return queries.set_rate_limit(self.limit, self.seconds, key, handler)


def concurrency_change(limit: object, group: object) -> LimitChange:
    most = None if limit is None else to_count("limit", limit)
    return LimitChange("group", to_name("group", group), most)


def rate_change(limit: object, key: object, handler: object) -> LimitChange:
    if (key is None) == (handler is None):
        raise InvalidInput("a rate limit belongs to a rate key or to a handler; name one of them")
    if limit is None:
        most, seconds = None, None
    elif isinstance(limit, tuple | list) and len(limit) == 2:
        most, seconds = (
            to_count("the limit's max", limit[0]),
            to_span("the limit's window", limit[1]),
        )
    else:
        refuse("limit", "(max, seconds), or None to remove it", limit)
    if key is None:
        return LimitChange("handler", to_name("handler", handler), most, seconds)
    return LimitChange("key", to_name("key", key), most, seconds)


class LimitSetter:
    recorded: list[LimitChange] | None = None  # fake() sets it on one instance, or here for all

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def apply(self, change: LimitChange) -> None:
        if self.recorded is None:
            self._connector.run(change.call())
        else:
            self.recorded.append(change)

    async def aapply(self, change: LimitChange) -> None:
        if self.recorded is None:
            await self._connector.arun(change.call())
        else:
            self.recorded.append(change)
