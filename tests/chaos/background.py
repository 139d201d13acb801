"""What goes on beside the faults, each on a thread and a connection of its own."""

import itertools
import threading
import time
from contextlib import contextmanager

import psycopg

from queuety_pg import DatabaseUnavailable, Queuety
from tests.chaos import errands, repairing, users
from tests.chaos.features.order import release_buried_jobs
from tests.chaos.features.results import wait_for_a_result
from tests.chaos.workload import Work
from tests.support.journal import note
from tests.support.processes import is_gone

LOOKS = itertools.count()
SIGHT_FREE_JOBS = """
    INSERT INTO chaos.sighting
    SELECT %s, chaos.epoch(clock_timestamp()), free.job, free.caps,
        chaos.pid_of(w.name), w.concurrency
    FROM queuety.worker w, (
        SELECT min(id) AS job, CASE WHEN starts_with(handler, 'limited')
            THEN ARRAY(SELECT jsonb_object_keys(payload -> 'uses')) ELSE '{}' END AS caps
        FROM queuety.job
        WHERE claim IS NULL AND waiting_for = 0 AND available_at < now()
            AND NOT starts_with(handler, 'held') AND options ->> 'expires_at' IS NULL
        GROUP BY caps) free
    WHERE chaos.pid_of(w.name) = ANY (%s)"""
SIGHT_SLEEPERS = "INSERT INTO chaos.sleeper SELECT %s, * FROM chaos.needless_wait"


def maintain(cluster, work):
    while True:
        work.conn.execute("SELECT queuety.maintain()")
        yield 0.1


def release_held_lines(cluster, work):
    while True:
        release_buried_jobs(work)
        yield 0.1


def run_errands_quickly(cluster, work):
    while True:
        errands.run_errands(work, 0)
        yield 0.02


def run_errands_slowly(cluster, work):
    """Its signals and cancellations are sent before a suspension, and commit after it."""
    while True:
        errands.run_errands(work, work.random.uniform(0, 0.4))
        yield 0.02


def retry_workflows(cluster, work):
    while True:
        errands.retry_workflows(work)
        yield 0.1


def repair_broken_jobs(cluster, work):
    while True:
        yield 0.01 if repairing.repair_something(work) else 0.1


def use_public_functions(cluster, work):
    while True:
        users.begin(work.random.choice(users.USERS), work)
        time.sleep(work.random.uniform(0, 0.8))
        users.end(work)
        yield 0


def wait_for_results(cluster, work):
    with Queuety(cluster.dsn) as app:
        while True:
            wait_for_a_result(work, app)
            yield 0.1


def look_for_free_jobs(cluster, work):
    while True:
        impairments = cluster.impairments
        next(LOOKS)  # The gap ends any streak.
        while cluster.impairments == impairments and impairments % 2 == 0:
            pids = work.column("SELECT chaos.pid_of(name) FROM queuety.worker")
            look = next(LOOKS)
            work.conn.execute(SIGHT_FREE_JOBS, [look, [p for p in pids if not is_gone(p)]])
            work.conn.execute(SIGHT_SLEEPERS, [look])
            yield 0.5
        yield 0.1


# Each is a generator. It yields how long to pause, and its transaction is then committed.
USERS = [use_public_functions, use_public_functions, wait_for_results]
UPKEEP = [maintain, release_held_lines, look_for_free_jobs]
UPKEEP += [run_errands_quickly, run_errands_slowly, retry_workflows, repair_broken_jobs]


def is_outage(error):
    if isinstance(error, psycopg.OperationalError):
        return error.sqlstate is None or error.sqlstate.startswith("57P")
    return isinstance(error, DatabaseUnavailable)


def keep_up(activity, cluster, random, stopping):
    while not stopping.is_set():
        try:
            with psycopg.connect(cluster.dsn) as conn:
                for pause in activity(cluster, Work(conn, random)):
                    conn.commit()
                    if stopping.wait(pause):
                        break
        except Exception as error:
            if not is_outage(error):
                note("error", source=activity.__name__, message=repr(error)[:1000])
            stopping.wait(0.1)


@contextmanager
def running(cluster, activities):
    stopping = threading.Event()
    threads = [
        threading.Thread(
            target=keep_up,
            args=[activity, cluster, cluster.new_random(), stopping],
            daemon=True,
        )
        for activity in activities
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
    for thread in threads:
        thread.join()
