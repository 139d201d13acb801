"""Order keys. Each job `uses` its key, so that its claims are recorded as those of a limit are."""

import math
import time

import psycopg

from queuety_pg import Bury, current_job
from tests.chaos.features.limits import in_group
from tests.chaos.handlers import handler
from tests.chaos.workload import Work, feature

JOBS_PER_KEY = 6  # in each portion. Later portions use the same keys.
PURGED_QUEUE = "purged"

# The buried jobs that `release_buried_jobs` has yet to deal with.
BURIED = """SELECT id, handler, queue, finished_at FROM queuety.history
    WHERE status = 'buried' AND handler IN ('limited_until_retried', 'limited_hopeless')"""


@handler()
def limited_flaky(payload, attempt):
    if attempt.number == 1:
        raise ValueError("the first attempt always fails")


@handler()
def limited_until_retried(payload, attempt):
    if attempt.number == 1:
        raise Bury("until a user retries it")


@handler()
def limited_hopeless(payload, attempt):
    raise Bury("until a user purges it")


@handler()
def limited_in_transaction(payload, attempt):
    with current_job().transaction():
        attempt.note(is_done=True)  # The commit completes the job, and passes its key on.
        time.sleep(0.002)


def in_order(key, handler="limited", uses=(), **options):
    payload = {"uses": dict.fromkeys([key, *uses], 1)}
    return {"handler": handler, "payload": payload, "order_key": key, **options}


def dispatch_in_order(work, items, status="completed"):
    [seen] = work.column("SELECT pg_current_snapshot()::text")
    ids = work.dispatch(items, status)
    work.conn.execute(
        """INSERT INTO chaos.place (job, key, holds, transaction, seen)
        SELECT *, pg_current_xact_id(), %s::pg_snapshot
        FROM unnest(%s::bigint[], %s::text[], %s::boolean[])""",
        [
            seen,
            ids,
            [item["order_key"] for item in items],
            [item.get("on_burial", "hold") == "hold" for item in items],
        ],
    )
    return ids


def some_key(work, count, kind="key"):
    return f"{kind} {work.random.randint(1, math.ceil(count / JOBS_PER_KEY))}"


def any_job(work, key):
    """Neither its handler, its queue, its priority nor a delay may move it in its line."""
    choose = work.random.choice
    name = choose(["limited", "limited_async"] * 3 + ["limited_flaky", "limited_in_transaction"])
    options = {"queue": choose(["default", "second"]), "priority": work.random.randint(0, 3)}
    options |= choose([{}] * 9 + [{"delay": 0.1}])
    if work.random.random() < 0.3:
        group, limit = in_group(work)
        return in_order(key, name, [group], **options, **limit)
    return in_order(key, name, **options)


@feature(share=0.02)
def order_keys(work, count):
    """In several calls, some of which share a transaction."""
    items = [any_job(work, some_key(work, count)) for _ in range(count)]
    while items:
        size = work.random.choice([1, 1, 5, 20])
        dispatch_in_order(work, items[:size])
        del items[:size]
        if work.random.random() < 0.5:
            work.conn.commit()


@feature(share=0.008)
def burials_in_line(work, count):
    for _ in range(math.ceil(count / 3)):
        key = some_key(work, count, "key with burials")
        options = work.random.choice([{}, {"on_burial": "hold"}, {"on_burial": "continue"}])
        if work.random.random() < 0.5:
            dispatch_in_order(work, [in_order(key, "limited_until_retried", **options)])
        else:
            hopeless = in_order(key, "limited_hopeless", queue=PURGED_QUEUE, **options)
            dispatch_in_order(work, [hopeless], "buried")
        dispatch_in_order(work, [any_job(work, key), any_job(work, key)])


@feature(share=0.008)
def overlapping_transactions(work, count):
    """A job may commit after one with a higher id has started, and must then wait for that one."""
    info = work.conn.info
    with psycopg.connect(info.dsn, password=info.password) as conn:
        other = Work(conn, work.random)
        for _ in range(count):
            each = work.random.choice([work, other])
            dispatch_in_order(each, [any_job(work, some_key(work, count))])
            if work.random.random() < 0.4:
                each.conn.commit()
    work.count += other.count


def release_buried_jobs(work):
    """What an operator does about held lines. The pause gives the jobs behind time to slip past."""
    query = f"{BURIED} AND finished_at < now() - interval '0.3 s'"
    for id, name, queue, _ in work.conn.execute(query).fetchall():
        if name == "limited_hopeless":
            work.conn.execute("SELECT queuety_purge('0.3 s', 'buried', %s)", [queue])
        else:
            work.conn.execute("SELECT queuety_retry(%s)", [id])
        work.conn.commit()
