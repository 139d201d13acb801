"""Procrastinate on uvloop, with async tasks. It claims and finishes one job at a time."""

import asyncio
import os
import sys
import time

import uvloop
from procrastinate import App, PsycopgConnector

from benchmarks.drivers.protocol import PING_INTERVAL, call_sizes, record_latency

app = App(connector=PsycopgConnector(conninfo=os.environ["DATABASE_URL"]))


@app.task(name="noop")
async def noop(n: int) -> None:
    pass


@app.task(name="stamp")
async def stamp(sent: float) -> None:
    record_latency(sent)


async def install() -> None:
    await app.schema_manager.apply_schema_async()


async def dispatch(count: int) -> None:
    started = time.monotonic()
    for size in call_sizes(count):
        await noop.batch_defer_async(*({"n": n} for n in range(size)))
    print(time.monotonic() - started)


async def ping(count: int) -> None:
    for _ in range(count):
        await stamp.defer_async(sent=time.monotonic())
        await asyncio.sleep(PING_INTERVAL)


async def work() -> None:
    await app.run_worker_async(concurrency=10)


async def main(command: str, *counts: str) -> None:
    commands = {"install": install, "dispatch": dispatch, "ping": ping, "work": work}
    async with app.open_async():
        await commands[command](*map(int, counts))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
