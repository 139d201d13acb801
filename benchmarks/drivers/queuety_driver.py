"""queuety-pg's handlers and dispatcher. Its own command line installs and works."""

import asyncio
import ctypes
import sys
import time
from typing import Any

from benchmarks.drivers.protocol import PING_INTERVAL, call_sizes, record_latency
from queuety_pg import Queuety

app = Queuety()


@app.handler("noop")
def noop(payload: dict[str, Any]) -> None:
    pass


@app.handler("async_noop")
async def async_noop(payload: dict[str, Any]) -> None:
    pass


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


def dispatch(count: int) -> None:
    started = time.monotonic()
    for size in call_sizes(count):
        app.batch([{"handler": "noop", "payload": {"n": n}} for n in range(size)])
    print(time.monotonic() - started)


def ping(count: int) -> None:
    for _ in range(count):
        app.dispatch("stamp", {"sent": time.monotonic()})
        time.sleep(PING_INTERVAL)


if __name__ == "__main__":
    app.get(0)  # Connect before the clock starts, as the peers do.
    {"dispatch": dispatch, "ping": ping}[sys.argv[1]](int(sys.argv[2]))
    app.close()
