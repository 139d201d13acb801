"""One run: a part of the jobs, then a fault, over and over."""

import time
from contextlib import closing, suppress
from random import Random

import psycopg

from queuety_pg.database import schema
from queuety_pg.local_server import LocalServer
from tests.chaos import workload
from tests.chaos.checker import check
from tests.chaos.faults import Cluster
from tests.support.server import requested_version
from tests.support.waiting import until

LONGEST_DRAIN = 180
WITHOUT_TOKEN_CHECK = """
    CREATE OR REPLACE FUNCTION queuety.lock_claimed(job_id bigint, token bigint) RETURNS tid
    LANGUAGE sql AS 'SELECT ctid FROM queuety.job WHERE id = job_id FOR UPDATE'"""


def run_chaos(journal, *, seed, jobs, faults, checks_tokens=True):
    random = Random(seed)
    faults = random.sample(faults, len(faults))
    with LocalServer.temporary(version=requested_version()) as server:
        schema.migrate(server.dsn)
        with psycopg.connect(server.dsn) as connection:
            connection.execute(workload.TABLES)
            if not checks_tokens:
                connection.execute(WITHOUT_TOKEN_CHECK)

        with closing(Cluster(server, journal.path.parent, random)) as cluster:
            for number, fault in enumerate(faults):
                cluster.wait_until_whole()
                workload.dispatch(server.dsn, random, len(range(number, jobs, len(faults))))
                time.sleep(random.uniform(0.05, 0.4))  # so that faults land at different moments
                busy = cluster.ask("SELECT count(*) FROM queuety.job WHERE claim IS NOT NULL")
                print(f"{number + 1:>3}/{len(faults)} {fault:<15} with {busy} jobs processing")
                getattr(cluster, fault)()
                if cluster.ask("SELECT count(*) > count(DISTINCT job_id) FROM effect"):
                    break  # the run has failed, whatever else happens
            cluster.wait_until_whole()
            with suppress(AssertionError):  # the checker counts what is left as stuck
                until(lambda: not cluster.ask("SELECT count(*) FROM queuety.job"), LONGEST_DRAIN)
        return check(server.dsn, journal)
