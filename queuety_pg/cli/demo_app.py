"""The handlers that `queuety-pg demo` runs."""

import time
from datetime import timedelta
from typing import Any

from queuety_pg import Bury, Queuety, SignalTimeout, current_job

app = Queuety()


@app.handler("greet")
def greet(payload: dict[str, Any]) -> str:
    return f"Hello from {payload['name']}"


@app.handler("call_flaky_api", backoff=[0])
async def call_flaky_api(payload: dict[str, Any]) -> str:
    if current_job().attempt == 1:
        raise ConnectionError("the API hung up")
    return "200 OK"


@app.handler("charge_expired_card")
def charge_expired_card(payload: dict[str, Any]) -> None:
    raise Bury("the card has expired")


@app.task(name="fulfil_order")
def fulfil_order(items: list[str]) -> str:
    job = current_job()
    job.step("reserve", call_service, "shelf 12")
    job.step("charge", call_service, "payment 4711")
    try:
        job.receive("approval", timeout=timedelta(days=3))
    except SignalTimeout:
        return job.step("refund", call_service, "refunded")
    labels = job.run("labels", [print_label.prepare(item) for item in items])
    return job.step("ship", call_service, f"shipped {len(labels)} parcels")


@app.task(name="print_label")
def print_label(item: str) -> str:
    return call_service(f"a label for the {item}")


def call_service(answer: str) -> str:
    time.sleep(0.1)
    return answer
