"""An operator, who repairs jobs at random. Each action commits together with a record of it."""

import time

import psycopg
from psycopg.types.json import Jsonb

from queuety_pg.dispatching import selection
from queuety_pg.values.job_filter import JobFilter
from tests.chaos.features.repairs import BROKEN

ON_ONE = ["run_now", "run_now", "set_payload", "set_payload", "retry", "skip", "discard", "rerun"]
ON_MANY = ["run_now", "retry", "skip", "discard"]
# A job waits for its parent, or holds its line; or it has a twin, which a rerun has made.
REFUSALS = {"skip": "QP001", "rerun": "QP001", "retry": "QP004"}

BURIED_BROKEN = f"SELECT id FROM queuety.history WHERE status = 'buried' AND handler = '{BROKEN}'"
SOME_BROKEN = f"""SELECT id, payload -> 'case' FROM queuety.job WHERE handler = '{BROKEN}'
    UNION ALL SELECT id, payload -> 'case' FROM queuety.history WHERE id IN ({BURIED_BROKEN})
    ORDER BY id LIMIT 20"""
FINISHED_IN_CASE = f"SELECT id FROM queuety.history WHERE handler = '{BROKEN}' AND payload @> %s"
DESCENDANTS = """WITH RECURSIVE family (job) AS (
        SELECT unnest(%s::bigint[])
        UNION SELECT e.child FROM family JOIN chaos.edge e ON e.parent = family.job)
    TABLE family"""
# The jobs are locked by now, so none can start between this time and the commit.
RECORD = """INSERT INTO chaos.repair
    SELECT unnest(%s::bigint[]), %s, %s, chaos.epoch(clock_timestamp())"""


def repair_something(work):
    """Returns whether any job was in need of it."""
    if not (jobs := work.conn.execute(SOME_BROKEN).fetchall()):
        return False
    job, case = work.random.choice(jobs)
    if work.random.random() < 0.15:
        repair_by_filter(work, case)
        return True
    action = work.random.choice(ON_ONE)
    if action == "rerun":
        job = work.random.choice([job, *work.column(FINISHED_IN_CASE, Jsonb({"case": case}))])
    repair(work, action, job)
    time.sleep(work.random.choice([0, 0, 0, 0.05]))
    if work.random.random() < 0.15:
        work.conn.rollback()
    return True


def repair(work, action, job):
    """Leaves the transaction open."""
    try:
        if action == "set_payload":
            correct(work, job)
        elif action == "rerun":
            rerun(work, job)
        elif work.column(f"SELECT queuety_{action}(%s)", job)[0]:
            record(work, action, [job])
    except psycopg.Error as error:
        if action not in REFUSALS or error.sqlstate != REFUSALS[action]:
            raise
        work.conn.rollback()


def correct(work, job):
    """It may take several edits to end the job's trouble. A later one has a higher version."""
    for payload in work.column("SELECT payload FROM queuety_jobs WHERE id = %s", job):
        payload |= {"version": time.time()} | work.random.choice([{}, {"trouble": None}])
        if work.column("SELECT queuety_set_payload(%s, %s)", job, Jsonb(payload))[0]:
            record(work, "set_payload", [job], payload["version"])


def rerun(work, job):
    """A twin that stands in for the new job is expected already."""
    query = """INSERT INTO chaos.expected VALUES (queuety_rerun(%s), 'completed')
        ON CONFLICT DO NOTHING"""
    work.conn.execute(query, [job])
    record(work, "rerun", [job])


def repair_by_filter(work, case):
    def run(call):
        return call.decode(work.column(call.sql, *call.parameters)[0])

    action = work.random.choice(ON_MANY)
    fields = work.random.choice([{"payload": {"case": case}}] * 3 + [{"error": "an operator"}])
    wanted = JobFilter(handler=BROKEN, **fields)
    selected = selection.select(run, action, wanted, most=20)
    for piece in selection.apply(run, action, selected.ids, wanted):
        record(work, action, piece.changed)
        work.conn.commit()


def record(work, action, jobs, version=None):
    work.conn.execute(RECORD, [jobs, action, version])
    if action == "discard":
        work.expect(work.column(DESCENDANTS, jobs), "cancelled")
