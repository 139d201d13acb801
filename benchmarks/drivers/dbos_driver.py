"""DBOS Transact, with a queue, and without tracing or a connection to Conductor."""

import asyncio
import os
import signal
import sys

import uvloop
from dbos import DBOS

from benchmarks.drivers import workflow
from benchmarks.drivers.protocol import add_to_tally, record_latency
from benchmarks.drivers.workflow import QUEUE, STEP_NAMES, Settings

add_one = DBOS.step()(workflow.add_one)
async_add_one = DBOS.step()(workflow.async_add_one)


@DBOS.workflow(name="five_steps")
def five_steps(number: int) -> int:
    for _ in STEP_NAMES:
        number = add_one(number)
    add_to_tally("SUCCEEDED")
    return number


@DBOS.workflow(name="async_five_steps")
async def async_five_steps(number: int) -> int:
    for _ in STEP_NAMES:
        number = await async_add_one(number)
    add_to_tally("SUCCEEDED")
    return number


@DBOS.workflow(name="signalled")
def signalled(number: int) -> None:
    add_one(number)
    record_latency(DBOS.recv(timeout_seconds=3600))


def launch(settings: Settings) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": os.environ["DATABASE_URL"],
            "executor_id": str(os.getpid()),
            "enable_otlp": False,
            "log_level": "WARNING",
            "sys_db_pool_size": settings.connections,
            "db_engine_kwargs": {"pool_pre_ping": False},  # Saves a round trip on every call.
            # Sync workflows that are claimed ahead wait for one of these threads.
            "max_executor_threads": settings.slots,
        }
    )
    DBOS.launch()


def install() -> None:
    launch(Settings())
    DBOS.destroy()


def work(argument: str) -> None:
    settings = Settings.of_one_process(argument)
    if settings.is_async and settings.prefetch > 1:
        sys.exit("DBOS starts every async workflow that it claims, so it would exceed its slots.")
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    launch(settings)
    DBOS.register_queue(
        QUEUE,
        worker_concurrency=settings.slots * settings.prefetch,
        polling_interval_sec=settings.poll_seconds,
    )
    add_to_tally("READY")
    signal.pause()


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"install": install, "work": work}[command](*arguments)
