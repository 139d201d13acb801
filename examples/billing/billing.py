"""A billing service's tasks. The comments show how each was written for Celery."""

import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel

from queuety_pg import Queuety, current_job

app = Queuety()


class Address(BaseModel):
    name: str
    country: str


@dataclass
class Invoice:
    customer: UUID
    gross: Decimal
    due: datetime
    to: Address


TAX = {"DE": Decimal("0.19"), "NO": Decimal("0.25")}


# @app.task(autoretry_for=(ConnectionError,), max_retries=4, default_retry_delay=0.1)
@app.task(retry_on=(ConnectionError,), max_attempts=5, backoff=[0.1])
def price(customer: UUID, net: Decimal, issued: datetime, to: Address) -> Invoice:
    """A country without a rate raises KeyError, which no retry would cure."""
    if current_job().attempt == 1:
        raise ConnectionError("the tax service always drops the first call")
    return Invoice(customer, net * (1 + TAX[to.country]), issued + timedelta(days=30), to)


# def render(invoice, folder): the chain passed the result as the first argument
@app.task
def render(folder: Path) -> Path:
    [invoice] = current_job().parent_results(Invoice)
    letter = folder / f"{invoice.customer}.txt"
    letter.write_text(f"{invoice.to.name} owes {invoice.gross:.2f} by {invoice.due:%Y-%m-%d}.")
    return letter


@app.task
def usage(calls: int, rate: Decimal) -> Decimal:
    return calls * rate


# def total(amounts, report): the chord passed the results as the first argument
@app.task
def total(report: Path) -> None:
    amounts = app.batch_results(current_job().batch_id, Decimal)
    report.write_text(f"{len(amounts)} accounts owe {sum(amount or 0 for amount in amounts)}.")


# @app.task(expires=1), with task_routes = {"billing.send_code": {"queue": "sms"}}
@app.task(expires_in=1, queue="sms")
async def send_code(phone: str) -> str:
    return f"sent to {phone}"


@app.task
def heartbeat(file: Path) -> None:
    file.write_text(f"worker process {os.getpid()} was alive at {current_job().created_at}")


# app.conf.beat_schedule = {"heartbeat": {"task": "billing.heartbeat", "schedule": 1.0, ...}}
app.schedule("heartbeat", heartbeat.prepare(Path("heartbeat.txt")), every=1)
