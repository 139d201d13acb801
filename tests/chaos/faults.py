"""What can happen to the workers and their database."""

import itertools
import shutil
import time
from contextlib import ExitStack, suppress

import psutil
import psycopg

from tests.chaos import users
from tests.chaos.cluster import LEASE
from tests.chaos.features.results import large_payloads, large_results
from tests.chaos.features.steps import MOMENTS, dying_at
from tests.chaos.workload import Work
from tests.support.standby import Standby
from tests.support.waiting import until

FAULTS = {}
LONGEST_HOLD = 15  # It is long enough for checks/idle_workers.sql to notice a worker that waits.
NEXT_MOMENTS = itertools.cycle(MOMENTS)


def fault(function):
    FAULTS[function.__name__] = function
    return function


def on_each(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)


@fault
def kill_child(cluster):
    on_each(cluster.serving_processes(cluster.random.choice(cluster.workers)), psutil.Process.kill)


@fault
def kill_worker(cluster):
    cluster.take_worker().kill()
    cluster.start_worker()


@fault
def kill_between_writes(cluster):
    """Jobs with steps kill their own process, at moments that a random kill would seldom hit."""
    with psycopg.connect(cluster.dsn) as conn:
        Work(conn, cluster.new_random()).dispatch([dying_at(next(NEXT_MOMENTS)) for _ in range(2)])


@fault
def stop_worker(cluster):
    """For less than its lease, or for so long that others have taken over its jobs."""
    supervisor = psutil.Process(cluster.random.choice(cluster.workers).pid)
    with cluster.impaired():
        supervisor.suspend()
        children = supervisor.children(recursive=True)
        try:
            on_each(children, psutil.Process.suspend)
            time.sleep(LEASE * cluster.random.choice([0.3, 2, 2]))
        finally:
            # Its children wake first, and so get the chance to write before they are killed.
            on_each(children, psutil.Process.resume)
            time.sleep(0.2)
            supervisor.resume()


@fault
def terminate(cluster):
    cluster.take_worker().stop()
    cluster.start_worker()


@fault
def cut_backends(cluster):
    cluster.ask("""SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE application_name LIKE 'queuety-pg%'""")


@fault
def crash_database(cluster):
    with cluster.impaired():
        cluster.server.stop("immediate")
        time.sleep(LEASE * cluster.random.choice([0, 0, 1.5]))
        cluster.server.start()
        cluster.switch_to(cluster.server)  # It has another port, if its own was taken meanwhile.


@fault
def slow_link(cluster):
    """A large payload or result then takes from a quarter of a lease to more than a whole one."""
    rate = cluster.random.choice([2_000_000, 2_000_000, 400_000])
    with cluster.impaired():
        cluster.proxy.limit_rate(rate)
        with psycopg.connect(cluster.dsn) as conn:
            Work(conn, cluster.new_random()).dispatch_portion(
                50, {large_payloads: 0.04, large_results: 0.04}
            )
        time.sleep(2_000_000 / rate)
        cluster.proxy.limit_rate(None)


@fault
def fail_over(cluster):
    """Promotes a standby that lacks the last commits. Those are claims and reports, above all."""
    old = cluster.server
    standby = cluster.keep(Standby(old))
    since = time.time()
    standby.wait_until_caught_up()
    standby.disconnect()
    with cluster.impaired():
        time.sleep(cluster.random.uniform(0, 0.3))
        old.stop("immediate")
        standby.promote()
        with psycopg.connect(standby.dsn) as conn:
            # The journal knows jobs by their ids, so no lost job's id may be given out again.
            conn.execute("SELECT setval('queuety.job_id', nextval('queuety.job_id') + 1000000)")
        cluster.switch_to(standby.server)
    cluster.ask("INSERT INTO chaos.loss VALUES (%s, %s) RETURNING true", since, time.time())
    shutil.rmtree(old.directory / "data")


@fault
def leave_open(cluster):
    """Every user at once leaves a transaction open, until some unrelated jobs have run."""
    random = cluster.new_random()
    with ExitStack() as stack:
        for user in users.USERS:
            # They use different jobs, so none should wait for another. That would be for ever.
            conn = stack.enter_context(psycopg.connect(cluster.dsn, options="-c lock_timeout=60s"))
            work = Work(conn, random)
            users.begin(user, work)
            stack.callback(users.end, work)
        with psycopg.connect(cluster.dsn) as conn:
            jobs = [{"handler": "plain", "delay": n / 40} for n in range(50)]
            ids = Work(conn, cluster.new_random()).dispatch(jobs)
        query = "SELECT NOT EXISTS (SELECT FROM queuety.job WHERE id = ANY (%s))"
        with suppress(AssertionError):
            until(lambda: time.sleep(0.1) or cluster.ask(query, ids), LONGEST_HOLD)
