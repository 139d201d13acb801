import asyncio
import os
import signal
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from decimal import Decimal

import django
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.dispatch import receiver

from queuety_pg import Job, current_job
from queuety_pg.contrib.django import app
from queuety_pg.contrib.django.framework import signals
from queuety_pg.middleware import WithoutOverlapping
from tests.support.journal import note

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


class OutOfStock(Exception):
    pass


def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@task
def add(a, b=0):
    return a + b


@task(queue_name="mail", priority=10)
async def which_backend():
    return await sync_to_async(backend_pid)()


@task(takes_context=True)
def second_time_lucky(context):
    if context.attempt == 1:
        raise KeyError("first")
    return [context.task_result.id, len(context.task_result.errors)]


@task
def approve():
    def write(conn):
        app.signal(job.id, "written", conn.execute("SELECT 1").fetchone()[0])

    job = current_job()
    job.transaction_step("write", write)
    return [job.receive("written"), job.receive("approval")]


@task
async def approve_async():
    pid = await current_job().astep("query", backend_pid)
    return [pid, await current_job().areceive("approval")]


@task
def sell():
    raise OutOfStock("none left")


@task
def end_by(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exit":
        sys.exit(1)
    with suppress(BaseException):  # so it returns, but too late
        while how == "timeout":
            time.sleep(0.01)


@task
async def wait_for_ever():
    await asyncio.Event().wait()


@receiver(signals.task_finished)
def note_ending(task_result, **_):
    errors = [error.exception_class.__name__ for error in task_result.errors]
    note("finished", id=int(task_result.id), status=task_result.status, errors=errors)


@dataclass
class Locked(Job):
    def handle(self):
        return backend_pid()

    def middleware(self):
        return [WithoutOverlapping("key")]


@app.on_startup
def use_the_orm():
    note("hook", backend=backend_pid())


@app.handler("query")
def query(payload):
    return backend_pid()


@app.handler("break_connection", max_attempts=1)
def break_connection(payload):
    transaction.atomic().__enter__()
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


@app.handler("dispatch_and_fail", max_attempts=1)
@transaction.atomic
def dispatch_and_fail(payload):
    app.dispatch("never")
    raise OutOfStock


@app.task(retry_on=(KeyError,))
def reserve(amount: Decimal) -> Decimal:
    if amount < 0:
        raise KeyError if current_job().attempt == 1 else OutOfStock
    with current_job().transaction() as conn:
        conn.execute("INSERT INTO reserved VALUES (%s)", [amount])
    return amount


@app.task
async def double() -> Decimal:
    async with current_job().transaction() as conn:
        [amount] = await current_job().aparent_results()
        await conn.execute("INSERT INTO reserved VALUES (%s)", [amount])
    return 2 * Decimal(amount)


@app.task
def add_up(batch_id: int) -> Decimal:
    return sum(map(Decimal, app.batch_results(batch_id)))


@task
def oversleep():
    time.sleep(600)


@task
async def oversleep_on_a_thread():
    await sync_to_async(time.sleep)(600)


@app.task(timeout=0.15, max_attempts=1)
def keep_querying(query: str, savepoint: bool | None) -> None:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO reserved VALUES (1)")
        while True:
            with nullcontext() if savepoint is None else transaction.atomic(savepoint=savepoint):
                cursor.execute(query)


@app.task
def write_in_transaction(query: str) -> None:
    with current_job().transaction(), connection.cursor() as cursor:
        cursor.execute(query)


_meeting = asyncio.Barrier(2)


@app.handler("meet")
async def meet(payload):
    pid = await sync_to_async(backend_pid)()
    await _meeting.wait()
    note("met", id=current_job().id, backend=pid)
