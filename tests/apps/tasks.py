"""Tasks, and handlers that choose which errors are retried."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel

from queuety_pg import ClaimLost, DatabaseUnavailable, Job, Queuety, Retry, Snooze, current_job
from tests.support.journal import note

app = Queuety()


class Address(BaseModel):
    city: str
    since: datetime


@dataclass
class Receipt:
    user: UUID
    total: Decimal
    to: list[Address]
    file: Path


@app.task(queue="billing")
def invoice(user: UUID, amount: Decimal, to: Address, copies: int = 2) -> Receipt:
    return Receipt(user, amount * copies, [to], Path("/invoices") / to.city)


@app.task(name="halve")
async def halve(amount: Decimal) -> Decimal:
    return amount / 2


def note_burial(exception, amount, currency):
    note("buried", error=type(exception).__name__, amount=repr(amount), currency=currency)


def note_layer(job, next):
    note("layer", payload=job.payload)
    return next(job)


@app.task(name="charge", max_attempts=1, failed=note_burial, middleware=[note_layer])
def charge(amount: Decimal, currency: str = "EUR") -> None:
    raise PermissionError("declined")


ERRORS = {
    "listed": lambda: ConnectionResetError(),
    "other": lambda: KeyError("k"),
    "exit": lambda: SystemExit(1),
    "retry": lambda: Retry(0),
    "claim": lambda: ClaimLost(),
    "database": lambda: DatabaseUnavailable(),
    "listed group": lambda: ExceptionGroup("", [ConnectionError(), ConnectionResetError()]),
    "mixed group": lambda: ExceptionGroup("", [ConnectionError(), KeyError()]),
}
PICKY = {"retry_on": (ConnectionError,), "max_attempts": 3, "backoff": [0]}


@app.task(name="picky task", **PICKY)
def picky_task(error: str):
    raise ERRORS[error]()


@app.task(name="picky async task", **PICKY)
async def picky_async_task(error: str):
    await asyncio.sleep(0)
    raise ERRORS[error]()


@app.handler("picky handler", **PICKY)
def picky_handler(payload):
    raise ERRORS[payload["error"]]()


@dataclass
class Picky(Job, handler_name="picky class", **PICKY):
    error: str

    def handle(self):
        raise ERRORS[self.error]()


def meddle(job, next):
    if job.payload["how"] == "fails itself":
        raise KeyError("middleware")
    try:
        return next(job)
    except KeyError as error:
        raise (ConnectionError if job.payload["how"] == "forgives" else OSError)() from error


@app.task(name="meddled", middleware=[meddle], **PICKY)
def meddled(how: str):
    raise KeyError(how)


@app.task(name="slow", timeout=0.05, **PICKY)
def slow():
    while True:
        time.sleep(0.01)


@app.task(name="later", max_attempts=2, backoff=[5], jitter=1)
def later(delay: float | None):
    try:
        raise ConnectionRefusedError("port 25")
    except OSError as error:
        raise Retry(delay=delay) from error


@app.task(name="poll", **PICKY)
def poll() -> tuple[datetime, int, int]:
    job = current_job()
    if job.snoozes < 3:
        raise Snooze(0)
    return job.created_at, job.snoozes, job.attempt
