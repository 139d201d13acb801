"""Sending signals to jobs. Like a dispatch, a signal joins the caller's transaction."""

from dataclasses import dataclass
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.connector import Connector
from queuety_pg.values.decoding import as_stored
from queuety_pg.values.payloads import encode_payload


@dataclass(frozen=True)
class SentSignal:
    id: int  # the job's
    name: str
    value: Any  # as `receive` would return it, having been through JSON


class SignalSender:
    recorded: list[SentSignal] | None = None  # fake() sets it on one instance, or here for all

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def send(self, id: int, name: str, value: object, conn: object | None) -> bool:
        call = queries.signal(id, name, value)
        return self._record(id, name, value) or self._connector.run_in_transaction(call, conn)

    async def asend(self, id: int, name: str, value: object, conn: object | None) -> bool:
        call = queries.signal(id, name, value)
        if self._record(id, name, value):
            return True
        return await self._connector.arun_in_transaction(call, conn)

    def _record(self, id: int, name: str, value: object) -> bool:
        if self.recorded is None:
            return False
        stored = msgspec.json.decode(as_stored(encode_payload(value)))
        self.recorded.append(SentSignal(id, name, stored))
        return True
