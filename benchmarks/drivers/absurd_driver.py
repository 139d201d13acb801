"""Absurd's Python SDK. A client has one connection, so a process runs several clients."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import psycopg
import uvloop
from absurd_sdk import Absurd, AsyncAbsurd, AsyncTaskContext, TaskContext

from benchmarks.drivers.protocol import add_to_tally, record_latency
from benchmarks.drivers.workflow import QUEUE, STEP_NAMES, Settings, add_one, async_add_one

URL = os.environ["DATABASE_URL"]


def five_steps(number: int, task: TaskContext) -> int:
    for name in STEP_NAMES:
        number = task.step(name, partial(add_one, number))
    add_to_tally("SUCCEEDED")
    return number


async def async_five_steps(number: int, task: AsyncTaskContext) -> int:
    for name in STEP_NAMES:
        number = await task.step(name, partial(async_add_one, number))
    add_to_tally("SUCCEEDED")
    return number


def signalled(number: int, task: TaskContext) -> None:
    task.step("one", partial(add_one, number))
    record_latency(task.await_event(str(task.task_id)))


def install() -> None:
    # `absurdctl init` would run this same text, but through a psql that may not be installed.
    from absurdctl import BUNDLED_SCHEMA_SQL

    with psycopg.connect(URL, autocommit=True) as conn:
        conn.execute(BUNDLED_SCHEMA_SQL)
        Absurd(conn, QUEUE).create_queue()


def worker_options(settings: Settings) -> dict[str, Any]:
    slots = settings.slots // settings.connections
    return {
        "concurrency": slots,
        "batch_size": slots * settings.prefetch,
        "poll_interval": settings.poll_seconds,
    }


def work_in_threads(settings: Settings) -> None:
    clients = [Absurd(URL, QUEUE) for _ in range(settings.connections)]
    for client in clients:
        client.register_task("five_steps")(five_steps)
        client.register_task("signalled")(signalled)
    pool = ThreadPoolExecutor(len(clients))
    workers = [pool.submit(client.start_worker, **worker_options(settings)) for client in clients]
    add_to_tally("READY")
    try:
        next(as_completed(workers)).result()
    finally:  # One client's failure must end the process, and so the trial.
        for client in clients:
            client.stop_worker()


async def work_on_a_loop(settings: Settings) -> None:
    connect = partial(psycopg.AsyncConnection.connect, URL, autocommit=True)
    clients = [AsyncAbsurd(await connect(), QUEUE) for _ in range(settings.connections)]
    for client in clients:
        client.register_task("async_five_steps")(async_five_steps)
    add_to_tally("READY")
    await asyncio.gather(*(client.start_worker(**worker_options(settings)) for client in clients))


def work(argument: str) -> None:
    settings = Settings.of_one_process(argument)
    if settings.is_async:
        uvloop.run(work_on_a_loop(settings))
    else:
        work_in_threads(settings)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"install": install, "work": work}[command](*arguments)
