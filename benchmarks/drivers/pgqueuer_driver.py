"""PgQueuer on asyncpg and uvloop, with large batches and its default, durable tables."""

import asyncio
import json
import os
import signal
import sys
import time
from datetime import timedelta
from functools import partial

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager, RetryRequested

from benchmarks.drivers import service
from benchmarks.drivers.protocol import PING_INTERVAL, calls, record_latency


async def connect() -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(os.environ["DATABASE_URL"])))


async def install(queries: Queries) -> None:
    await queries.install()


async def dispatch(queries: Queries, count: int) -> None:
    started = time.monotonic()
    for size in map(len, calls(count)):
        payloads = [b'{"n": %d}' % n for n in range(size)]
        await queries.enqueue(["noop"] * size, payloads, [0] * size)
    print(time.monotonic() - started)


async def ping(queries: Queries, count: int) -> None:
    for _ in range(count):
        await queries.enqueue("stamp", json.dumps(time.monotonic()).encode())
        await asyncio.sleep(PING_INTERVAL)


async def park(queries: Queries, count: int) -> None:
    delay = timedelta(seconds=service.IDLE_SECONDS)
    for size in map(len, calls(count)):
        await queries.enqueue(["serve"] * size, [b"0"] * size, [0] * size, [delay] * size)


async def produce(queries: Queries, rate: int) -> None:
    async def send(connection: Queries, owner: service.Owner) -> None:
        await connection.enqueue("serve", json.dumps(time.monotonic()).encode())

    connections = [queries, *[await connect() for _ in range(service.CONNECTIONS - 1)]]
    await asyncio.gather(*(service.aproduce(rate, partial(send, each)) for each in connections))


async def work(queries: Queries) -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        pass

    @manager.entrypoint("stamp")
    async def stamp(job: Job) -> None:
        record_latency(json.loads(job.payload))

    @manager.entrypoint("serve")
    async def serve(job: Job) -> None:
        if not service.attempt_succeeds(json.loads(job.payload), job.attempts == 0):
            raise RetryRequested(timedelta(seconds=service.RETRY_SECONDS))

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shutdown.set)
    await manager.run(batch_size=500, max_concurrent_tasks=1000)


async def main(command: str, *arguments: str) -> None:
    """It has no limit for a tenant or a key, so it ignores LIMITS."""
    commands = {each.__name__: each for each in (install, dispatch, ping, park, produce, work)}
    await commands[command](await connect(), *map(int, arguments[:1]))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
