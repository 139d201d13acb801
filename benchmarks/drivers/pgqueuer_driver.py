"""PgQueuer on asyncpg and uvloop, with large batches and its default, durable tables."""

import asyncio
import json
import os
import signal
import sys
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from benchmarks.drivers.protocol import PING_INTERVAL, call_sizes, record_latency


async def install(queries: Queries) -> None:
    await queries.install()


async def dispatch(queries: Queries, count: int) -> None:
    started = time.monotonic()
    for size in call_sizes(count):
        payloads = [b'{"n": %d}' % n for n in range(size)]
        await queries.enqueue(["noop"] * size, payloads, [0] * size)
    print(time.monotonic() - started)


async def ping(queries: Queries, count: int) -> None:
    for _ in range(count):
        await queries.enqueue("stamp", json.dumps(time.monotonic()).encode())
        await asyncio.sleep(PING_INTERVAL)


async def work(queries: Queries) -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        pass

    @manager.entrypoint("stamp")
    async def stamp(job: Job) -> None:
        record_latency(json.loads(job.payload))

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shutdown.set)
    await manager.run(batch_size=500, max_concurrent_tasks=1000)


async def main(command: str, *counts: str) -> None:
    queries = Queries(AsyncpgDriver(await asyncpg.connect(os.environ["DATABASE_URL"])))
    commands = {"install": install, "dispatch": dispatch, "ping": ping, "work": work}
    await commands[command](queries, *map(int, counts))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
