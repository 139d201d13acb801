"""One run: a part of the jobs, then a fault, over and over."""

import time
from random import Random

import psycopg

import tests.chaos.features  # noqa: F401
from tests.chaos import background, records, users
from tests.chaos.checker import check
from tests.chaos.cluster import WORKERS, Cluster
from tests.chaos.errands import BURIED_WORKFLOWS
from tests.chaos.faults import FAULTS
from tests.chaos.features.order import BURIED
from tests.chaos.repairing import BURIED_BROKEN
from tests.chaos.workload import FEATURES, SETUP, Work

RETENTION = "2 s"
PORTION = 2500  # jobs, with some of every feature among them
BACKLOG = 7500  # Dispatching waits above this, which bounds the database however long the run is.
LONGEST_STALL = 60
# A batch can end, and enqueue its callbacks, a little after its last job.
BACKLOG_SIZE = f"""SELECT (SELECT count(*) FROM queuety.job) + (SELECT count(*) FROM ({BURIED}) b)
    + (SELECT count(*) FROM queuety.batch WHERE finished_at IS NULL)
    + (SELECT count(*) FROM ({BURIED_WORKFLOWS}) w) + (SELECT count(*) FROM chaos.errand)
    + (SELECT count(*) FROM ({BURIED_BROKEN}) r)"""


def run_chaos(journal, *, seed, jobs, faults, sabotage=None):
    """A sabotaged run strikes no more once its check has failed."""
    shares = (sabotage and sabotage.features) or FEATURES
    with Cluster(journal.path.parent, Random(seed)) as cluster:
        set_up(cluster, sabotage)
        with background.running(cluster, background.UPKEEP):
            with background.running(cluster, background.USERS):
                for _ in play_rounds(cluster, jobs, shares, faults):
                    if sabotage and check(cluster.dsn, journal, [sabotage.check]).failed:
                        break
            users.tidy_up(cluster.dsn)
            cluster.wait_until_whole()
            wait_for_backlog(cluster, 0)
        cluster.stop_workers()
        return check(cluster.dsn, journal)


def play_rounds(cluster, jobs, shares, faults):
    """Yields after each fault. It ends early if the queue stops moving."""
    random, began = cluster.new_random(), time.monotonic()
    for number, fault in enumerate(random.sample(faults, len(faults))):
        cluster.wait_until_whole()
        count = len(range(number, jobs, len(faults)))
        if not dispatch(cluster, random, count, shares):
            return
        # Faults land at different moments, but before the workers have run out of jobs.
        time.sleep(random.uniform(0.05, 0.4) * min(count / PORTION, 1))
        busy = cluster.ask("SELECT count(*) FROM queuety.job WHERE claim IS NOT NULL")
        progress = f"{time.monotonic() - began:4.0f} s {number + 1:>3}/{len(faults)}"
        print(f"{progress} {fault:<15} with {busy} jobs processing", flush=True)
        FAULTS[fault](cluster)
        yield


def set_up(cluster, sabotage):
    with psycopg.connect(cluster.dsn) as conn:
        records.install(conn)
        conn.execute("SELECT queuety.set_retention(%s)", [RETENTION])
        for statement in SETUP + ([sabotage.sql] if sabotage else []):
            conn.execute(statement)
    for _ in range(WORKERS):
        cluster.start_worker()


def dispatch(cluster, random, count, shares):
    """Returns False if the queue has stopped moving."""
    while count > 0:
        if not wait_for_backlog(cluster, BACKLOG):
            return False
        with psycopg.connect(cluster.dsn) as conn:
            work = Work(conn, random)
            work.dispatch_portion(min(count, PORTION), shares)
        count -= work.count
    return True


def wait_for_backlog(cluster, most):
    """Returns whether it came down to `most`. It waits for as long as the backlog shrinks."""
    least, shrank_at = float("inf"), time.monotonic()
    with psycopg.connect(cluster.dsn, autocommit=True) as conn:
        while (size := conn.execute(BACKLOG_SIZE).fetchone()[0]) > most:
            if size < least:
                least, shrank_at = size, time.monotonic()
            elif time.monotonic() - shrank_at > LONGEST_STALL:
                return False
            time.sleep(0.1)
    return True
