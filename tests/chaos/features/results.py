"""Results, small and large, and those who read them. No two attempts return the same value."""

import functools
import re
import time
from contextlib import suppress
from random import Random

from psycopg.types.json import Jsonb

from queuety_pg import Bury, InvalidInput, Queuety, ResultLost, WaitTimeout, current_job
from tests.chaos.features.basics import write_effect
from tests.chaos.handlers import digest, handler
from tests.chaos.workload import SETUP, feature
from tests.support.journal import note

LARGE = 1_000_000
SMALL_RESULTS = [
    {"handler": name} for name in ("returns", "returns_after_commit", "returns_with_commit")
]

# Users purge what retention has to keep, so a reader must be able to tell who took a result.
SETUP += [
    """CREATE TABLE chaos.purged (job bigint, batch bigint);
    CREATE FUNCTION chaos.keep_purged() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO chaos.purged SELECT id, batch_id FROM deleted
        WHERE starts_with(handler, 'returns') AND strpos(current_query(), 'queuety_purge') > 0;
        RETURN NULL;
    END $$;
    CREATE TRIGGER keep_purged AFTER DELETE ON queuety.history
    REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION chaos.keep_purged()"""
]
WAS_PURGED = "SELECT EXISTS (SELECT FROM chaos.purged WHERE job = ANY (%s) OR batch = %s)"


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
def returns_with_commit(payload, attempt):
    value = value_for(attempt)
    with current_job().transaction() as conn:
        current_job().set_result(value)
        attempt.note(result=digest(value))  # It must be stored even if the process dies next.
        write_effect(conn, attempt)
    time.sleep(0.02)
    return value


@handler()
def takes_large_payload(payload, attempt):
    if payload["text"] != filler(payload["seed"], LARGE):
        raise Bury("the payload has changed")


@functools.cache
def client():
    return Queuety()


@handler()
def reads_parents(payload, attempt):
    read_results(attempt, "a child", payload["jobs"], current_job().parent_results)


@handler()
def reads_members(payload, attempt):
    batch = current_job().batch_id
    read_results(attempt, "a callback", payload["jobs"], lambda: client().batch_results(batch))


def read_results(attempt, reader, jobs, read):
    """Notes what it finds only if this attempt can commit. One that has lost its job, to another
    attempt or to a failover, is owed nothing."""
    problem = None
    try:
        readings = list(zip(jobs, read(), strict=True))
    except (ResultLost, ValueError) as error:
        interrupted = re.search(r"job (\d+) .* did not return", str(error))
        readings, problem = ([(int(interrupted[1]), None)], None) if interrupted else ([], error)
    if problem or any(value is None for _, value in readings):
        with current_job().transaction() as conn:
            [(was_purged,)] = conn.execute(WAS_PURGED, [jobs, current_job().batch_id])
            attempt.note(is_done=True)
        if problem and not was_purged:
            note("error", source=reader, message=repr(problem))
    for job, value in readings:
        note_reading(job, reader, value)


def note_reading(job, reader, value):
    note("reading", job=job, reader=reader, result=digest(value), time=time.time())


def reader_options(work):
    """It starts as soon after the results as it can, or else once they are past the retention."""
    return {"priority": 3, "delay": work.random.choice([0, 0, 3])}


def dispatch_with_readers(work, items):
    parents = work.dispatch(items)
    lists = [work.random.choices(parents, k=work.random.randint(1, 3)) for _ in parents]
    reader = {"handler": "reads_parents"}
    work.dispatch(
        [reader | {"payload": {"jobs": ids}, "after": ids} | reader_options(work) for ids in lists]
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


@feature(share=0.006)
def results_for_callbacks(work, count):
    builder = work.app.create_batch(work.random.choices(SMALL_RESULTS, k=count))
    batch = builder.then({"handler": "reads_members"} | reader_options(work)).dispatch(
        conn=work.conn
    )
    members = work.members(batch)
    # Their ids were not known in time for the callback's payload.
    work.conn.execute(
        """UPDATE queuety.batch SET callbacks = jsonb_set(callbacks, '{then, payload}', %s)
        WHERE id = %s""",
        [Jsonb({"batch_id": batch, "jobs": members}), batch],
    )
    work.expect(members)
    work.expect_follow_up("reads_members", batch)


@feature(share=0.0004)
def large_results(work, count):
    sizes = work.random.choices([LARGE, LARGE + 100_000], k=count)  # on each side of 1 MiB
    dispatch_with_readers(work, [{"handler": "returns", "payload": {"size": s}} for s in sizes])


@feature(share=0.0004)
def large_payloads(work, count):
    for seed in (work.random.getrandbits(30) for _ in range(count)):
        payload = {"seed": seed, "text": filler(seed, LARGE)}
        work.mix([{"handler": "takes_large_payload", "payload": payload}])
