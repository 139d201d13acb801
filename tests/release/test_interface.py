"""The release's names, arguments, flags, SQL signatures, view columns and routes all remain."""

import pickle

from queuety_pg import JobRecord, JobTimeout, Priority
from tests.support.processes import run_module

# One of each kind, to show that the description covers it.
SAMPLES = {
    "queuety_pg.Queuety.adispatch is async",
    "queuety_pg.Queuety.dispatch takes payload=None at 2",
    "queuety_pg.Queuety.dispatch takes the option unique_key",
    "queuety_pg.JobRecord field 0: id",
    "queuety_pg.JobTimeout is in queuety_pg.errors",
    "queuety_pg.middleware.RateLimited takes window at 2",
    "queuety-pg work --concurrency [10, None, False]",
    "route POST /jobs/{id}/retry",
    "function public.queuety_retry(id bigint) returns boolean",
    "function queuety.reconcile(worker_id bigint, held bigint[]) returns bigint[]",
    "column 15 of queuety_jobs: progress jsonb",
}


def test_nothing_public_has_gone_or_changed(release, old_dsn, command):
    released = set(release.run("tests.release.interface").splitlines())
    assert released >= SAMPLES

    command("migrate")
    current = run_module("tests.release.interface").stdout.splitlines()
    assert sorted(released - set(current)) == []


def test_what_the_release_pickled_loads(release, old_dsn):
    record, priority, error = pickle.loads(bytes.fromhex(release.run("tests.release.pickles")))
    assert (type(record), record.handler, record.priority) == (JobRecord, "echo", Priority.LOW)
    assert priority is Priority.HIGH and type(error) is JobTimeout
