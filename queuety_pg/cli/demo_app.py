"""The handlers that `queuety-pg demo` runs."""

from typing import Any

from queuety_pg import Bury, Queuety, current_job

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
