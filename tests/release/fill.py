"""Leaves every kind of row in the database, and prints the jobs' ids by what they stand for."""

import json
import os
from datetime import date
from pathlib import Path

from queuety_pg import Priority
from tests.release.app import Alert, Invoice, app
from tests.support.database import Database, SqlWorker
from tests.support.journal import VARIABLE
from tests.support.processes import WorkerProcess
from tests.support.waiting import until

AWKWARD = {"text": 'naïve 🐘 "\\\n', "numbers": [2**70, 0.1], "large": "x" * 1_000_000}


def start_worker(*arguments):
    log = Path(os.environ[VARIABLE]).with_name("fill.log")
    return WorkerProcess([*arguments, "--app", "tests.release.app:app"], log, cwd=Path.cwd())


def finished_jobs(db):
    jobs = {
        "completed": app.dispatch("echo", AWKWARD),
        "completed after a failure": app.dispatch("flaky"),
        "completed by its transaction": app.dispatch("transactional"),
        "rate limited": app.dispatch("echo", rate_limit=(2, 3600), rate_key="api"),
        "buried": app.chain([Invoice(date(2030, 1, 2)), "echo"]).catch(Alert).dispatch(),
        "backing off": app.dispatch("flaky", backoff=[3600]),
        "cancelled": app.dispatch("echo", delay=3600),
    }
    app.cancel(app.dispatch("echo"))
    app.purge(0, status="cancelled")
    app.cancel(jobs["cancelled"])
    app.create_batch(["echo", {"handler": "echo", "delay": 3600}], name="half done").then(
        ("echo", "then")
    ).finally_(("echo", "finally")).dispatch()
    assert start_worker("flush").wait() == 0
    return jobs


def jobs_of_a_killed_worker(db):
    jobs = {
        "running": app.dispatch("gated", "old", unique_key="running"),
        "running in a group": app.dispatch("gated", concurrency_group="g", concurrency_limit=1),
        "cancelled while running": app.dispatch("gated"),
        "holds a lock": app.dispatch("exclusive"),
        "waits for a lock": app.dispatch("exclusive"),
    }
    worker = start_worker("work", "--stale-timeout", 2)
    try:
        until(lambda: db.count("processing") == 4 and db.rows("TABLE queuety.lock_waiter"))
        until(lambda: app.get(jobs["running"]).progress)
    finally:
        worker.kill()
    app.cancel(jobs["cancelled while running"])
    return jobs | {"successor": app.dispatch("gated", "new", unique_key="running", replace=True)}


def jobs_left_midway(db):
    """States that a real worker passes through too quickly to be killed in."""
    suspect, overdue, _ = app.batch(
        {"handler": handler, "payload": payload, "queue": "midway", "backoff": [0]}
        for handler, payload in [("echo", 1), ("echo", 2), (Invoice(date(2031, 1, 1)), None)]
    )
    crashed = SqlWorker(db, ["echo"], ["midway"])
    crashed.claim()
    worker = SqlWorker(db, ["echo", "tests.release.app.Invoice"], ["midway"])
    _, buried = worker.claim(2)
    worker.report(overdue, "overdue", error={"type": "JobTimeout"})
    worker.report(buried, "buried", error={"type": "Bury"})
    hook = db.value("SELECT max(id) FROM queuety_jobs")
    db.execute("SELECT queuety.retire_worker(%s, ARRAY[%s])", crashed.id, suspect)
    worker.go_silent()
    return {"suspected of a crash": suspect, "overdue": overdue, "hook": hook}


def waiting_jobs(db):
    db.execute("SELECT queuety.grant_role(current_user, 'reader')")
    db.execute("SELECT queuety.set_retention('30 days')")
    app.pause("paused")
    app.set_budget(4, queue="budgeted")
    app.set_budget(4, group="g")
    app.add_schedule("added", ("echo", {"n": 1}), every=10**9, overlap="skip")
    first = app.dispatch("echo", AWKWARD, priority=Priority.URGENT, timeout=60, jitter=0.5)
    return {
        "plain": first,
        "from SQL": db.value("SELECT queuety_dispatch('echo_async', '[1]')"),
        "delayed": app.dispatch("echo", delay=3600),
        "unique": app.dispatch("echo", {"n": 1.0}, unique=True),
        "child": app.dispatch("echo", after=first),
        "paused": app.dispatch("echo", queue="paused"),
        "budgeted": app.dispatch("echo", queue="budgeted", cost_units=3),
        "behind its group": app.dispatch("echo", concurrency_group="g", concurrency_limit=1),
        "fills the window": app.dispatch("echo", rate_limit=(2, 3600), rate_key="api"),
        "behind the window": app.dispatch("echo", rate_limit=(2, 3600), rate_key="api"),
        "of an unpublished handler": app.dispatch("new_in_the_next_release"),
    }


if __name__ == "__main__":
    db = Database(os.environ["QUEUETY_DSN"])
    steps = (finished_jobs, jobs_of_a_killed_worker, jobs_left_midway, waiting_jobs)
    print(json.dumps({name: id for step in steps for name, id in step(db).items()}))
