"""Procrastinate on uvloop, with async tasks. It claims and finishes one job at a time."""

import asyncio
import os
import sys
import time

import uvloop
from procrastinate import App, JobContext, PsycopgConnector, RetryStrategy

from benchmarks.drivers import service
from benchmarks.drivers.protocol import PING_INTERVAL, calls, record_latency

app = App(connector=PsycopgConnector(conninfo=os.environ["DATABASE_URL"]))


@app.task(name="noop")
async def noop(n: int) -> None:
    pass


@app.task(name="stamp")
async def stamp(sent: float) -> None:
    record_latency(sent)


@app.task(
    name="serve",
    pass_context=True,
    retry=RetryStrategy(max_attempts=service.MAX_ATTEMPTS, wait=service.RETRY_SECONDS),
)
async def serve(context: JobContext, sent: float) -> None:
    if not service.attempt_succeeds(sent, context.job.attempts == 0):
        raise RuntimeError("as planned")


async def install() -> None:
    await app.schema_manager.apply_schema_async()


async def dispatch(count: int) -> None:
    started = time.monotonic()
    for size in map(len, calls(count)):
        await noop.batch_defer_async(*({"n": n} for n in range(size)))
    print(time.monotonic() - started)


async def ping(count: int) -> None:
    for _ in range(count):
        await stamp.defer_async(sent=time.monotonic())
        await asyncio.sleep(PING_INTERVAL)


async def park(count: int, limits: str) -> None:
    job = serve.configure(schedule_in={"seconds": service.IDLE_SECONDS}).make_new_job(sent=0)
    for numbers in calls(count):
        locks = [lock_for(service.idle_owner(n), limits) for n in numbers]
        await app.job_manager.batch_defer_jobs_async([job.evolve(lock=lock) for lock in locks])


async def produce(rate: int, limits: str) -> None:
    async def send(owner: service.Owner) -> None:
        await serve.configure(lock=lock_for(owner, limits)).defer_async(sent=time.monotonic())

    await asyncio.gather(*(service.aproduce(rate, send) for _ in range(service.CONNECTIONS)))


def lock_for(owner: service.Owner, limits: str) -> str | None:
    return owner.order_key if limits == "limited" else None


async def work() -> None:
    await app.run_worker_async(concurrency=10)


async def main(command: str, *arguments: str) -> None:
    commands = {each.__name__: each for each in (install, dispatch, ping, park, produce, work)}
    async with app.open_async():
        await commands[command](*map(int, arguments[:1]), *arguments[1:])


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
