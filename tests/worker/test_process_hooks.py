"""Start-up and shutdown hooks, in supervised worker processes."""

import signal
from collections import defaultdict

AROUND_ONE_JOB = ["sync start", "async start", "job", "sync stop", "async stop"]


def by_process(journal):
    names = defaultdict(list)
    for entry in journal.entries("hook"):
        names[entry.pid].append(entry.name)
    return names


def test_hooks_surround_the_jobs_and_share_their_loop(app, journal, flush):
    app.dispatch("use_client")
    worker = flush("process_hooks")
    assert list(by_process(journal).values()) == [AROUND_ONE_JOB]
    assert len({entry.loop for entry in journal.entries("hook") if hasattr(entry, "loop")}) == 1
    assert "could not close" in worker.log
    assert [entry.handler for entry in journal.entries("middleware")] == ["use_client"]


def test_each_process_runs_them_and_the_supervisor_does_not(app, journal, start_worker):
    worker = start_worker("process_hooks", "--workers", 2, "--concurrency", 1)
    app.batch(["gated", "gated"])
    journal.wait_for("started", 2)
    worker.signal(signal.SIGTERM)
    journal.open_gate("main")
    assert worker.wait() == 0
    assert list(by_process(journal).values()) == [AROUND_ONE_JOB] * 2
    assert worker.pid not in by_process(journal)


def test_a_replaced_process_runs_its_shutdown_hooks(app, journal, start_worker):
    app.batch(["use_client", "use_client"])
    start_worker("process_hooks", "--max-jobs", 1)
    journal.wait_for("hook", 2, name="async stop")
    assert list(by_process(journal).values())[:2] == [AROUND_ONE_JOB] * 2


def test_a_failing_startup_hook_is_tried_again_and_no_job_is_claimed(
    app, db, journal, start_worker
):
    job_id = app.dispatch("use_client")
    worker = start_worker("process_hooks", FAIL_AT_START=1)
    journal.wait_for("hook", 2, name="sync start")
    assert "the vault is sealed" in worker.log
    assert (db.job(job_id).status, db.job(job_id).attempts) == ("pending", 0)
