"""queuety-pg's handlers and dispatcher. Its own command line installs and works."""

import asyncio
import ctypes
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from benchmarks.drivers import service
from benchmarks.drivers.protocol import GROUPS, PING_INTERVAL, calls, record_latency
from queuety_pg import Queuety, current_job

INSERT = "INSERT INTO effect (job) VALUES (%s)"
KINDS: dict[str, Callable[[int], dict[str, Any]]] = {
    "unique": lambda n: {"unique_key": f"key-{n}"},
    "grouped": lambda n: {"concurrency_group": f"group-{n % GROUPS}", "concurrency_limit": 1},
    "ordered": lambda n: {"order_key": f"key-{n % 10_000}"},
}
TENANT_LIMIT = 10
# Every claim is counted against it, but it is too high to close. It would otherwise be the result.
SHARED_RATE = (100_000, 1)

app = Queuety()


@app.handler("noop")
def noop(payload: dict[str, Any]) -> None:
    pass


@app.handler("async_noop")
async def async_noop(payload: dict[str, Any]) -> None:
    pass


def five(user: int, name: str, amount: float, is_urgent: bool, note: str) -> None:
    pass


if hasattr(app, "task"):  # Version 0.1.0 runs this driver too, and has no tasks.
    app.task(five, name="five")


@app.handler("large")
def large(payload: dict[str, Any]) -> str:
    return "x" * int(payload["size"])


@app.handler("sleep")
def sleep(payload: dict[str, Any]) -> None:
    time.sleep(payload["seconds"])


@app.handler("async_sleep")
async def async_sleep(payload: dict[str, Any]) -> None:
    await asyncio.sleep(payload["seconds"])


@app.handler("spin")
def spin(payload: dict[str, Any]) -> None:
    while True:
        pass


@app.handler("block_loop")
async def block_loop(payload: dict[str, Any]) -> None:
    sleep(payload)


@app.handler("hold_gil")
def hold_gil(payload: dict[str, Any]) -> None:
    ctypes.PyDLL(None).sleep(payload["seconds"])  # PyDLL keeps the GIL for the length of a call.


@app.handler("stamp")
def stamp(payload: dict[str, Any]) -> None:
    record_latency(payload["sent"])


@app.handler("fail")
def fail(payload: dict[str, Any]) -> None:
    raise RuntimeError("as planned")


@app.handler("insert")
def insert(payload: dict[str, Any]) -> None:
    job = current_job()
    with job.transaction() as conn:
        conn.execute(INSERT, [job.id])


@app.handler("serve", max_attempts=service.MAX_ATTEMPTS, backoff=[service.RETRY_SECONDS])
def serve(payload: dict[str, Any]) -> None:
    if not service.attempt_succeeds(payload["sent"], current_job().attempt == 1):
        raise RuntimeError("as planned")


def dispatch(count: int, kind: str | None = None) -> None:
    started = time.monotonic()
    for numbers in calls(count):
        items = [{"handler": "noop", "payload": {"n": n}} for n in range(len(numbers))]
        if kind:
            items = [item | KINDS[kind](n) for item, n in zip(items, numbers, strict=True)]
        app.batch(items)
    print(time.monotonic() - started)


def ping(count: int) -> None:
    for _ in range(count):
        app.dispatch("stamp", {"sent": time.monotonic()})
        time.sleep(PING_INTERVAL)


def options_for(owner: service.Owner, limits: str) -> dict[str, Any]:
    if limits != "limited":
        return {}
    return {
        "concurrency_group": owner.tenant,
        "concurrency_limit": TENANT_LIMIT,
        "order_key": owner.order_key,
        "rate_key": "shared",
        "rate_limit": SHARED_RATE,
    }


def park(count: int, limits: str) -> None:
    job = {"handler": "serve", "payload": {"sent": 0}, "delay": service.IDLE_SECONDS}
    for numbers in calls(count):
        app.batch([job | options_for(service.idle_owner(n), limits) for n in numbers])


def produce(rate: int, limits: str) -> None:
    def send(owner: service.Owner) -> None:
        app.dispatch("serve", {"sent": time.monotonic()}, **options_for(owner, limits))

    def end_the_process(failure: threading.ExceptHookArgs) -> None:
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    threading.excepthook = end_the_process
    for _ in range(service.CONNECTIONS - 1):
        threading.Thread(target=service.produce, args=[rate, send], daemon=True).start()
    service.produce(rate, send)


if __name__ == "__main__":
    app.get(0)  # Connect before the clock starts, as the peers do.
    command, number, *arguments = sys.argv[1:]
    commands = {each.__name__: each for each in (dispatch, ping, park, produce)}
    commands[command](int(number), *arguments)
    app.close()
