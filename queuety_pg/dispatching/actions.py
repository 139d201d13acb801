"""Taking an operator's action on a job or a schedule, or recording it under `fake()`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector

T = TypeVar("T")


@dataclass(frozen=True)
class Action:
    method: str  # the name of the app's sync method
    target: int | str  # a job's id, or a schedule's name
    payload: Any = None  # of set_payload


class ActionTaker:
    # fake() sets it on one instance, or here for all. It returns what the method should.
    stand_in: Callable[[Action], Any] | None = None

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def take(self, action: Action, call: Call[T]) -> T:
        return self.stand_in(action) if self.stand_in else self._connector.run(call)

    async def atake(self, action: Action, call: Call[T]) -> T:
        return self.stand_in(action) if self.stand_in else await self._connector.arun(call)
