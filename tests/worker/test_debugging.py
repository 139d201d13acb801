"""`work --debug`, on a real terminal."""

import pytest

from tests.support.terminal import CTRL_C, CTRL_D, Terminal
from tests.support.waiting import until

DEBUG = ("work", "--app", "tests.apps.paused:app", "--debug")


def show_x_and_go_on(terminal, shown):
    terminal.answer("p ['x is', x]")
    terminal.expect(f"['x is', {shown!r}]")
    terminal.answer("c")


def test_a_breakpoint_works_in_every_kind_of_code(app, db, journal):
    ids = [app.dispatch(name, name) for name in ("sync", "async", "wrapped")]
    app.dispatch("tests.apps.paused.Doomed", {"x": 7})
    with Terminal(*DEBUG, PAUSE_IN_HOOKS="1") as terminal:
        for shown in ("up", "sync", "async", "wrapped", 7, 8):
            show_x_and_go_on(terminal, shown)
        db.wait_until_drained()
        terminal.type(CTRL_C)
        show_x_and_go_on(terminal, "down")
        assert terminal.wait() == 0
    assert [app.wait(job_id) for job_id in ids] == ["sync", "async", "wrapped"]
    assert journal.entries("failed", x=8) and journal.entries("hook", x="down")


def test_a_long_pause_keeps_its_lease_and_holds_no_other_job(app, db, journal, start_worker):
    app.batch(["quick"] * 50)  # after which a worker would usually claim ahead
    paused = app.dispatch("long pause")
    app.batch(["quick"] * 50)
    # A job that was claimed ahead and then handed back would have a newer row.
    later_rows = "SELECT DISTINCT xmin::text FROM queuety.job WHERE id > %s"
    as_dispatched = db.rows(later_rows, paused)
    start_worker("basic", "--stale-timeout", 1)  # which would recover it
    with Terminal(*DEBUG, "--stale-timeout", 1, "--poll-interval", 60) as terminal:
        terminal.expect("(Pdb) ")
        began = db.value("SELECT clock_timestamp()")
        renewals = "SELECT count(*) FROM queuety.worker WHERE seen_at > %s + interval '2.5 s'"
        until(lambda: db.value(renewals, began) == 2)
        assert (db.count("processing"), db.rows(later_rows, paused)) == (1, as_dispatched)
        terminal.type("c\n")
        db.wait_until_drained()
    assert (db.count("completed"), db.job(paused).attempts) == (101, 1)
    assert len(journal.entries("started")) == 1


@pytest.mark.parametrize(
    ("handler", "keys"), [("sync", "q\n"), ("async", CTRL_D), ("sync", CTRL_C)]
)
def test_leaving_the_prompt_stops_the_worker_and_hands_the_job_back(
    app, db, journal, handler, keys
):
    job_id = app.dispatch(handler, max_attempts=1)
    with Terminal(*DEBUG) as terminal:
        terminal.expect("(Pdb) ")
        terminal.type(keys)
        assert terminal.wait() == 0
        assert terminal.has_original_modes
    job = db.job(job_id)
    assert (job.status, job.attempts, job.last_error) == ("pending", 0, None)
    assert len(journal.entries("started")) == 1


def test_without_a_terminal_it_stops_at_the_breakpoint_and_says_why(app, db, start_worker):
    job_id = app.dispatch("sync", max_attempts=1)
    worker = start_worker("paused", "--debug")
    worker.wait()
    assert "--debug needs a terminal" in worker.log
    assert (db.job(job_id).status, db.job(job_id).attempts) == ("pending", 0)


def test_without_the_flag_a_breakpoint_names_it(app, db, flush):
    job_id = app.dispatch("async", max_attempts=1)
    flush("paused")
    assert "start the worker with --debug" in db.job(job_id).last_error


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--debug --workers 2", "cannot go with --workers"),
        ("--debug --reload --concurrency 10", "cannot go with --concurrency"),
        ("--reload --once", "cannot go with --once"),
        ("--reload --stale-timeout 0", "stale_timeout"),
        ("--watch .", "--watch needs --reload"),
    ],
)
def test_flags_that_cannot_work_are_refused(command, flags, complaint):
    assert complaint in command("work", "--app", "missing:app", *flags.split(), status=2)
