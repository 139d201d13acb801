"""Right and wrong calls of steps and waits. It is checked as calls.py is, and never run."""

from datetime import timedelta
from typing import Any, assert_type

import psycopg

from queuety_pg import Queuety, current_job

app = Queuety()


@app.task
def label(parcel: int, *, name: str = "", fn: str = "") -> str:
    return f"{parcel}{name}{fn}"


@app.task
async def fetch(url: str) -> bytes:
    return url.encode()


def debit(conn: psycopg.Connection[Any], cents: int) -> int:
    return conn.execute("SELECT %s", [cents]).rowcount


async def adebit(conn: psycopg.AsyncConnection[Any], cents: int) -> int:
    return (await conn.execute("SELECT %s", [cents])).rowcount


def in_a_sync_handler() -> None:
    job = current_job()
    assert_type(job.step("label", label, 1, name="a", fn="b"), str)
    assert_type(job.transaction_step("debit", debit, 5), int)
    assert_type(job.run("labels", [label.prepare(1)]), list[str])
    assert_type(job.run("labels", (label.prepare(n) for n in range(2))), list[str])
    assert_type(job.run("names", ["label"]), list[Any])
    assert_type(job.run("name", "label"), Any)
    assert_type(job.run("label", label.prepare(1).delay(5)), str)
    job.receive("answer 1", timeout=timedelta(days=3), signal="answer")
    assert_type(app.signal(job.id, "answer", {"by": "ops"}), bool)

    job.step("label", label, "1")  # type: ignore[arg-type]
    _ = job.transaction_step("debit", adebit, 5)  # type: ignore[arg-type]
    job.sleep("nap", "1 day")  # type: ignore[arg-type]


async def in_an_async_handler() -> None:
    job = current_job()
    assert_type(await job.astep("fetch", fetch, "url"), bytes)
    assert_type(await job.astep("label", label, 1), str)
    assert_type(await job.arun("page", fetch.prepare("url")), bytes)
    assert_type(await job.arun("pages", [fetch.prepare("url")]), list[bytes])
    assert_type(await job.atransaction_step("debit", adebit, 5), int)

    await job.atransaction_step("debit", debit, 5)  # type: ignore[arg-type]
