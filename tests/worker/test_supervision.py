"""Worker processes that die, freeze, grow or are told to stop."""

import os
import signal
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.support.processes import is_gone
from tests.support.waiting import PATIENCE, until

QUICK_LEASE = ["--stale-timeout", 2]


def test_the_jobs_of_a_killed_worker_run_again(app, db, start_worker, journal):
    job_id = app.dispatch("gated")
    first = start_worker("basic", *QUICK_LEASE)
    journal.wait_for("started")
    first.kill()
    start_worker("basic", "--stale-timeout", 600)  # it is the dead one's timeout that counts
    journal.open_gate("main")
    job = db.wait_for(job_id)
    assert job.attempts == 2 and job.last_error.startswith("WorkerLost: ")


def test_a_dead_child_is_replaced_without_waiting_for_its_lease(app, db, start_worker, journal):
    app.dispatch("gated")
    worker = start_worker("basic", "--stale-timeout", 600, "--poll-interval", 600)
    os.kill(journal.wait_for("started")[0].pid, signal.SIGKILL)
    journal.wait_for("started", attempt=2)
    assert "was killed by signal 9" in worker.log


@pytest.mark.parametrize("max_attempts", [1, 3])
def test_a_poison_job_is_buried_alone(app, db, flush, journal, max_attempts):
    healthy = [{"handler": "sleep", "payload": {"seconds": 0.01}}] * 100
    items = [*healthy, {"handler": "poison"}, *healthy]
    poison = app.batch(item | {"max_attempts": max_attempts} for item in items)[100]
    flush("stubborn")
    [buried] = app.buried()
    assert (buried.id, buried.attempts) == (poison, max_attempts)
    assert buried.last_error.startswith("WorkerLost: ")
    assert len(journal.entries("poison")) in (max_attempts, max_attempts + 1)
    assert db.count("completed") == len({entry.id for entry in journal.entries("ended")}) == 200


def test_a_worker_that_wakes_after_its_lease_changes_nothing(app, db, start_worker, journal):
    group = {"concurrency_group": "g", "concurrency_limit": 1}
    job_id = app.dispatch("gated_by_attempt", **group)
    sleeper = start_worker("basic", *QUICK_LEASE)
    [first] = journal.wait_for("started")
    sleeper.signal_all(signal.SIGSTOP)
    start_worker("basic")
    journal.wait_for("started", attempt=2)
    following = app.dispatch("noop", **group)

    journal.open_gate("1")
    sleeper.signal_all(signal.SIGCONT)
    until(lambda: is_gone(first.pid))
    db.wait_until_asleep(workers=2)
    assert (db.job(job_id).status, db.job(following).status) == ("processing", "pending")
    journal.open_gate("2")
    db.wait_for(following)
    assert db.job(job_id).result == 2


@pytest.mark.parametrize("handler", ["hold_gil", "hold_pool"])
def test_a_live_workers_job_is_never_stale(app, db, start_worker, journal, handler):
    job_id = app.dispatch(handler, 10)
    start_worker("stubborn", *QUICK_LEASE, "--pool-size", 1)
    journal.wait_for("started")
    start_worker("stubborn", *QUICK_LEASE)
    assert db.wait_for(job_id).attempts == len(journal.entries("started")) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_drains(app, db, start_worker, journal, number):
    running, waiting = app.batch(["gated", "noop"])
    worker = start_worker("basic", "--concurrency", 1)
    journal.wait_for("started")
    worker.signal_all(number)  # as a terminal or systemd sends it
    worker.wait_for_log("stopping")
    journal.open_gate("main")
    assert worker.wait() == 0
    assert (db.job(running).status, db.job(waiting).status) == ("completed", "pending")


@pytest.mark.parametrize(("grace", "signals"), [(1, 1), (600, 2)])
def test_after_the_grace_or_a_second_signal_a_job_goes_back_refunded(
    app, db, start_worker, journal, grace, signals
):
    job_id = app.dispatch("sleep", {"seconds": 60}, max_attempts=1)
    leaving = start_worker("basic", "--shutdown-grace", grace)
    journal.wait_for("started")
    start_worker("basic", "--poll-interval", 600)
    db.wait_until_asleep(workers=2)
    for _ in range(signals):
        leaving.signal(signal.SIGTERM)
        leaving.wait_for_log("stopping")
    assert leaving.wait() == 0

    first, _ = journal.wait_for("started", 2)
    job = db.job(job_id)
    assert (job.status, job.attempts, job.last_error) == ("processing", 1, None)
    assert is_gone(first.pid)


def test_a_frozen_child_does_not_outlive_its_killed_supervisor(app, start_worker, journal):
    app.dispatch("hang", "gil")
    worker = start_worker("stubborn", "--workers", 2)
    journal.wait_for("started")
    children = worker.children()
    worker.signal(signal.SIGKILL)
    until(lambda: all(is_gone(child.pid) for child in children))


def test_the_guard_for_other_systems_kills_a_frozen_process_too():
    script = """if True:
        import ctypes
        from queuety_pg.supervisor.parent_death import start_guard_shell
        start_guard_shell(0)
        print(flush=True)
        ctypes.PyDLL(None).sleep(600)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            process.stdout.readline()
            process.stdin.close()
            assert process.wait(PATIENCE) == -signal.SIGKILL
        finally:
            process.kill()


def test_processes_are_replaced_after_max_jobs(app, flush, journal):
    app.batch(["echo"] * 25)
    flush("basic", "--max-jobs", 10)
    pids = [run.pid for run in journal.entries("ran")]
    assert sorted(map(pids.count, set(pids))) == [5, 10, 10]


def test_replaced_processes_that_still_run_jobs_do_not_pile_up(app, db, start_worker, journal):
    app.batch([("sleep", {"seconds": 600}), ("sleep", {"seconds": 2}), "echo"])
    start_worker("basic", "--concurrency", 1, "--max-jobs", 1)
    [third] = journal.wait_for("ran")
    assert [second.at < third.at for second in journal.entries("ended")] == [True]


def test_processes_are_replaced_above_max_memory(app, flush, journal):
    app.batch([("leak", 0), ("leak", 200), ("leak", 0)])
    worker = flush("stubborn", "--max-memory", 150, "--concurrency", 1)
    assert "it uses more than 150 MB" in worker.log
    assert app.stats()["completed"] == len(journal.entries("ran")) == 3


def test_a_crash_loop_backs_off(start_worker, journal):
    start_worker("crashing")
    starts = journal.wait_for("start-up", 5)
    pauses = [later.at - earlier.at for earlier, later in pairwise(starts)]
    assert pauses[2] > 0.8 and pauses[3] > 1.6
