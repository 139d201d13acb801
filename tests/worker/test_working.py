"""The worker, end to end."""

import pytest

from tests.support.waiting import until


@pytest.mark.parametrize("handler", ["echo", "echo_async"])
def test_a_handler_gets_its_payload_and_its_result_is_stored(app, flush, journal, handler):
    payload = {"to": "zoë@example.com", "n": [1, 2.5, None], "quote": "it's 100% \\ $$"}
    job_id = app.dispatch(handler, payload)
    flush("basic")

    [run] = journal.entries("ran")
    assert (run.id, run.payload, run.attempt, run.queue) == (job_id, payload, 1, "default")
    job = app.get(job_id)
    assert (job.status, job.attempts, job.result) == ("completed", 1, payload)
    assert job.created_at <= job.started_at <= job.finished_at


def test_class_handlers_run_with_their_config(app, flush):
    ids = app.batch([("resize", {"width": 80}), ("resize_async", {"width": 60})])
    flush("basic")
    assert [(job.result, job.max_attempts) for job in map(app.get, ids)] == [(40, 7), (30, 3)]


def test_several_processes_run_each_job_once(app, flush, journal):
    ids = app.batch([{"handler": name} for name in ["echo", "echo_async"] * 1500])
    flush("basic", "--workers", 3)
    assert sorted(run.id for run in journal.entries("ran")) == ids
    assert app.stats()["completed"] == 3000


def test_concurrency_is_the_number_of_jobs_at_once(app, db, start_worker, journal):
    app.batch([{"handler": "gated"}] * 5)
    start_worker("basic", "--concurrency", 3)
    journal.wait_for("started", 3)
    assert (db.count("processing"), db.count("pending")) == (3, 2)
    journal.open_gate("main")
    until(lambda: db.count("completed") == 5)


def test_a_failure_is_one_log_line_and_is_retried_until_buried(app, db, start_worker):
    message = "line one\nline two \x1b[31m"
    job_id = app.dispatch("fail", {"message": message}, backoff=[0])
    worker = start_worker("basic")
    job = db.wait_for(job_id, "buried")

    assert (job.attempts, job.last_error) == (3, f"ValueError: {message}")
    worker.wait_for_log("is buried")
    lines = [
        line.split(" ", 2)[2] for line in worker.log.splitlines() if " failed attempt " in line
    ]
    error = "ValueError: line one\\nline two \\x1b[31m"
    assert lines == [
        f"WARNING job {job_id} (fail) failed attempt 1 of 3: {error}",
        f"WARNING job {job_id} (fail) failed attempt 2 of 3: {error}",
        f"ERROR job {job_id} (fail) failed attempt 3 of 3, and is buried: {error}",
    ]


def test_the_start_up_line_names_queues_that_it_does_not_serve(flush):
    assert "not serving emails" in flush("basic").log
    assert "not serving" not in flush("basic", "--queue", "default,emails").log
    assert "not serving" not in flush("basic", "--queue", "*").log


def test_an_unknown_handler_waits_blocks_nothing_and_is_warned_of_once(app, db, start_worker):
    unknown = app.batch([{"handler": "from_the_future"}] * 3)
    known = app.dispatch("noop")
    worker = start_worker("basic", "--poll-interval", 0.1)
    db.wait_for(known)
    worker.wait_for_log("unknown handler from_the_future")
    app.dispatch("also_unknown")
    worker.wait_for_log("unknown handler also_unknown")

    assert worker.log.count("from_the_future") == 1
    assert {(job.status, job.attempts) for job in map(app.get, unknown)} == {("pending", 0)}


def test_once_makes_one_claim(app, start_worker):
    app.batch([{"handler": "noop"}] * 5)
    assert start_worker("basic", "--once", "--concurrency", 2).wait() == 0
    assert (app.stats()["completed"], app.stats()["pending"]) == (2, 3)


def test_flush_runs_what_becomes_claimable_and_leaves_what_is_not_due(app, flush):
    first = app.dispatch("fail", {"times": 1}, backoff=[0])
    second = app.dispatch("noop", after=first)
    later = app.dispatch("noop", delay=3600)
    flush("basic")
    assert [app.get(id).status for id in (first, second, later)] == [
        "completed",
        "completed",
        "pending",
    ]


def test_look_ahead_gives_slow_jobs_back(app, db, start_worker, journal):
    app.batch([{"handler": "noop"}] * 3000 + [{"handler": "gated"}] * 50)
    start_worker("basic", "--concurrency", 2)
    journal.wait_for("started", 2)
    until(lambda: (db.count("processing"), db.count("pending")) == (2, 48))
    assert db.value("SELECT sum(attempts) FROM queuety_jobs WHERE status = 'pending'") == 0
