"""Job classes, and what runs when they are buried."""

import enum
import os
import signal
import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from queuety_pg import Job, Queuety, current_job
from tests.support.journal import note, pass_gate

app = Queuety()


class Tier(enum.Enum):
    GOLD = "gold"


@dataclass
class Line:
    price: Decimal


@dataclass
class Invoice(Job):
    id: UUID
    tier: Tier
    due: datetime
    lines: list[Line]

    def handle(self):
        return repr(self)


@dataclass(slots=True)
class Step(Job):
    name: str

    async def handle(self):
        note("step", name=self.name, queue=current_job().queue, batch=current_job().batch_id)


@dataclass
class Import(Job):
    supplier_id: int

    handler_name = "import"
    queue = "imports"
    priority = 2
    tries = 5
    backoff = [0]  # noqa: RUF012

    def handle(self):
        raise LookupError(self.supplier_id)


def describe(exception):
    return {
        "type": type(exception).__name__,
        "text": str(exception),
        "traceback": getattr(exception, "traceback", None),
    }


@dataclass
class Doomed(Job):
    how: str = "raise"
    hook: str = "note"

    tries = 1
    timeout = 30

    def handle(self):
        if self.how == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        while self.how == "hang":
            time.sleep(0.01)
        raise KeyError("sku")

    def failed(self, exception):
        note("failed", how=self.how, **describe(exception))
        if self.hook == "raise":
            raise RuntimeError("the hook is broken too")
        if self.hook == "gated":
            pass_gate("hook")


class CatchNothing:
    def handle(self):
        note("caught", given=[])


class CatchJob:
    def handle(self, job):
        note("caught", given=[repr(job)])


class CatchBoth:
    async def handle(self, job, exception):
        note("caught", given=[repr(job), repr(exception)])


@app.handler("report")
def report(payload):
    note("reported", payload=payload, batch=current_job().batch_id)
