"""The handlers. Each writes its own record, which no fault of the database can touch."""

import asyncio
import time

from queuety_pg import Bury, Queuety, current_job
from tests.support.journal import note

app = Queuety(retry_backoff=[0.1])
PLENTY = 100  # of attempts, so that only a job that asks for it is buried


def finish():
    note("done", id=current_job().id)


@app.handler("plain", max_attempts=PLENTY)
def plain(payload):
    time.sleep(payload.get("seconds", 0))
    finish()


@app.handler("async", max_attempts=PLENTY)
async def asynchronous(payload):
    await asyncio.sleep(payload.get("seconds", 0))
    finish()


@app.handler("flaky", max_attempts=PLENTY)
def flaky(payload):
    if current_job().attempt == 1:
        raise ValueError("the first attempt always fails")
    finish()


@app.handler("hopeless", max_attempts=PLENTY)
def hopeless(payload):
    finish()
    raise Bury("as planned")


@app.handler("transactional", max_attempts=PLENTY)
def transactional(payload):
    with current_job().transaction() as conn:
        conn.execute("INSERT INTO effect VALUES (%s)", [current_job().id])
        time.sleep(payload["seconds"])
        finish()
