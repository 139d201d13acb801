"""Jobs that stand alone."""

import asyncio
import time

from queuety_pg import Bury, current_job
from tests.chaos.handlers import handler
from tests.chaos.workload import SETUP, feature

SETUP += [
    """SELECT queuety_add_schedule('interval', '{"handler": "tick"}', every => '1 s')""",
    """SELECT queuety_add_schedule('cron', '{"handler": "tick"}',
        cron => '* * * * * *', overlap => 'skip')""",
]


@handler()
def plain(payload, attempt):
    if "seconds" in payload:
        time.sleep(payload["seconds"])


@handler()
async def asynchronous(payload, attempt):
    await asyncio.sleep(payload.get("seconds", 0))


@handler()
def tick(payload, attempt):
    pass


@handler()
def flaky(payload, attempt):
    if attempt.number == 1:
        raise ValueError("the first attempt always fails")


@handler()
def hopeless(payload, attempt):
    raise Bury("as planned")


@handler()
def transactional(payload, attempt):
    with current_job().transaction() as conn:
        write_effect(conn, attempt)
        time.sleep(payload["seconds"])


def write_effect(conn, attempt):
    conn.execute("INSERT INTO chaos.effect VALUES (%s)", [attempt.job])
    attempt.note(is_done=True)  # The commit completes the job, whatever becomes of the process.


@feature(share=0.25)
def async_jobs(work, count):
    work.mix([{"handler": "asynchronous"}] * count)


@feature(share=0.02)
def slow_jobs(work, count):
    slow = {"payload": {"seconds": 0.02}}
    kinds = [slow | {"handler": "plain"}, slow | {"handler": "asynchronous", "priority": 2}]
    work.mix(work.random.choices(kinds, k=count))


@feature(share=0.03)
def delays(work, count):
    work.mix([{"handler": "plain", "delay": work.random.random()} for _ in range(count)])


@feature(share=0.01)
def retries(work, count):
    work.mix([{"handler": "flaky"}] * count)


@feature(share=0.001)
def burials(work, count):
    work.dispatch([{"handler": "hopeless"}] * count, "buried")


@feature(share=0.01)
def transactions(work, count):
    work.mix([{"handler": "transactional", "payload": {"seconds": 0.05}}] * count)
