"""An attempt has ended, with all that it started, before its retry begins."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest

from tests.apps import leftovers
from tests.support.processes import is_gone
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def program_of(journal):
    yield lambda job_id: journal.wait_for("program", id=job_id)[0].program
    for entry in journal.entries("program"):  # some are out of the worker's group
        if not is_gone(entry.program):
            with suppress(ProcessLookupError):
                os.kill(entry.program, signal.SIGKILL)


def start(app, how, then, **options):
    return app.dispatch("start", {"how": how, "then": then}, **options)


def test_a_failed_attempts_programs_end_and_no_others(app, db, start_worker, journal, program_of):
    spared = [start(app, "shell", then) for then in ("complete", "gate", "snooze")]
    spared += [start(app, "system", "gate"), start(app, "fork server", "gate")]
    worker = start_worker("leftovers")
    programs = [*map(program_of, spared), journal.entries("helper")[0].program]

    pools = app.dispatch("use_pools")
    db.wait_for(pools)
    first, second = journal.entries("pools")
    assert first.workers == second.workers

    assert db.wait_for(app.dispatch("gather")).result == ["as completed", "its own"]
    assert db.wait_for(app.dispatch("anyio_thread")).result is True

    failing = {how: start(app, how, "fail") for how in [*leftovers.WAYS, "detached"]}
    had_ended = {how: db.wait_for(job_id).result for how, job_id in failing.items()}
    assert had_ended == dict.fromkeys(leftovers.WAYS, True) | {"detached": False}
    assert not any(map(is_gone, programs)) and "replacing" not in worker.log


def test_a_stopped_attempts_programs_end(app, db, start_worker, program_of):
    cancelled, interrupted = app.batch(["await_program"] * 2)
    late = [app.dispatch("await_program", timeout=2), start(app, "subprocess", "wait", timeout=2)]
    worker = start_worker("leftovers", "--shutdown-grace", 0)
    program = program_of(cancelled)
    app.cancel(cancelled)
    db.wait_for(cancelled, "cancelled")
    assert is_gone(program)
    assert not is_gone(program_of(interrupted))
    assert [db.wait_for(job_id).result for job_id in late] == [True, True]

    worker.stop()
    assert is_gone(program_of(interrupted))


def test_programs_end_with_a_killed_process_or_supervisor(
    app, db, start_worker, journal, program_of
):
    jobs = [start(app, how, "gate") for how in ("shell", "own group", "detached")]
    worker = start_worker("leftovers")
    for job_id in jobs:
        program_of(job_id)
    os.kill(journal.entries("program")[0].pid, signal.SIGKILL)
    assert [db.wait_for(job_id).result for job_id in jobs] == [True, True, False]

    programs = [program_of(start(app, how, "gate")) for how in ("shell", "own group")]
    worker.signal(signal.SIGKILL)
    until(lambda: all(map(is_gone, programs)))


def test_what_cannot_be_ended_costs_its_process(app, db, start_worker, journal, program_of):
    unowned = start(app, "C", "fail")
    blocked = app.dispatch("await_thread", {"how": "to_thread", "gate": "never"}, timeout=2)
    start_worker("leftovers")
    assert db.wait_for(unowned).result is True
    assert db.rows("SELECT error_type FROM queuety.failure WHERE job_id = %s", unowned) == [
        ("ValueError",)
    ]
    db.wait_for(blocked)
    first, second = journal.entries("started")
    assert first.pid != second.pid and is_gone(first.pid)


def test_a_worker_in_the_callers_loop_waits_for_calls_and_ends_programs(
    app, db, journal, program_of
):
    for name in ("await_thread", "await_program", "start"):
        app.register(name, getattr(leftovers, name), backoff=[0])
    gate = {"gate": "main"}
    held = [
        app.dispatch("await_thread", {"how": "to_thread", **gate}, timeout=1),
        app.dispatch("await_thread", {"how": "run_in_executor", **gate}),
    ]
    late = app.dispatch("await_program", timeout=1.5)

    async def main():
        async with app.worker():
            try:
                assert await app.await_(late, timeout=PATIENCE) is True
                assert [db.job(job_id).status for job_id in held] == ["processing"] * 2
            finally:
                journal.open_gate("main")
            for job_id in held:
                await app.await_(job_id, timeout=PATIENCE)

    asyncio.run(main())
    for job_id in held:
        [ended], [_, retry] = (journal.entries(e, id=job_id) for e in ("call ended", "started"))
        assert ended.at < retry.at


def test_a_forked_child_only_exits(app, db, flush, journal):
    statuses = {"exit": 7, "raise": 1, "return": 0}
    handlers = ["fork", "fork_async", "fork_on_thread", "fork_in_middleware", "fork_in_transaction"]
    forks = [
        (handler, how) for handler in [*handlers, "fork_async_in_middleware"] for how in statuses
    ]
    ids = app.batch([*["echo"] * 200, *forks, *["echo"] * 200])[200:-200]
    flush("leftovers", "--concurrency", 1)
    assert [db.job(job_id).result for job_id in ids] == [statuses[how] for _, how in forks]
    assert len(journal.entries("ran")) == 400 and len(journal.entries("middleware")) == 6
