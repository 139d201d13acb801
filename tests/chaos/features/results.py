"""Results, small and large, and those who read them. No two attempts return the same value."""

import functools
import time
from contextlib import suppress
from random import Random

from queuety_pg import Bury, InvalidInput, Queuety, WaitTimeout, current_job
from tests.chaos.features.basics import write_effect
from tests.chaos.handlers import digest, handler
from tests.chaos.workload import feature
from tests.support.journal import note

LARGE = 1_000_000
SMALL_RESULTS = [{"handler": "returns"}, {"handler": "returns_after_commit"}]


def filler(seed, size):
    return Random(seed).randbytes(size // 2).hex()


def value_for(attempt, size=10):
    return [
        attempt.job,
        attempt.number,
        repr(attempt.started),
        0.1,
        'é"\\',
        filler(attempt.job, size),
    ]


@handler()
def returns(payload, attempt):
    return value_for(attempt, payload.get("size", 10))


@handler()
def returns_after_commit(payload, attempt):
    with current_job().transaction() as conn:
        write_effect(conn, attempt)
    time.sleep(0.02)  # A reader that does not wait for the value gets time to miss it.
    return value_for(attempt)


@handler()
def takes_large_payload(payload, attempt):
    if payload["text"] != filler(payload["seed"], LARGE):
        raise Bury("the payload has changed")


@functools.cache
def client():
    return Queuety()


@handler()
def reads_parent(payload, attempt):
    parent = client().get(payload["parent"])
    # Retention may have deleted the parent, or a failover may have lost its completion.
    if parent and parent.status == "completed":
        note_reading(parent.id, "a child", parent.result)


def note_reading(job, reader, value):
    note("reading", job=job, reader=reader, result=digest(value), time=time.time())


def dispatch_with_readers(work, items):
    # The children are urgent, so that they start as soon after their parents as they can.
    reader = {"handler": "reads_parent", "priority": 3}
    work.dispatch(
        [reader | {"payload": {"parent": id}, "after": [id]} for id in work.dispatch(items)]
    )


def wait_for_a_result(work, app):
    [id] = work.dispatch([work.random.choice(SMALL_RESULTS) | {"priority": 3}])
    work.conn.commit()
    with suppress(WaitTimeout, InvalidInput):  # The second is for a job that retention has deleted.
        note_reading(id, "wait", app.wait(id, timeout=1))


@feature(share=0.03)
def results(work, count):
    work.mix([{"handler": "returns"}] * count)


@feature(share=0.006)
def results_for_children(work, count):
    dispatch_with_readers(work, work.random.choices(SMALL_RESULTS, k=count // 2 + 1))


@feature(share=0.0004)
def large_results(work, count):
    sizes = work.random.choices([LARGE, LARGE + 100_000], k=count)  # on each side of 1 MiB
    dispatch_with_readers(work, [{"handler": "returns", "payload": {"size": s}} for s in sizes])


@feature(share=0.0004)
def large_payloads(work, count):
    for seed in (work.random.getrandbits(30) for _ in range(count)):
        payload = {"seed": seed, "text": filler(seed, LARGE)}
        work.mix([{"handler": "takes_large_payload", "payload": payload}])
