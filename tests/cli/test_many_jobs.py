"""Acting on several ids, or on the jobs that match a filter."""

import json
import signal

import pytest

from queuety_pg import DatabaseUnavailable
from queuety_pg.dispatching import selection
from tests.support.terminal import CTRL_C, Terminal
from tests.support.waiting import until

COMMANDS = ["retry", "cancel", "run-now", "skip", "discard"]


def test_nothing_vague_ever_means_all_jobs(app, command, bury):
    bury()
    app.dispatch("h", delay=60)
    before = app.jobs()
    for name in COMMANDS:
        for flags, status in [
            ([], 2),
            (["--limit", 5], 2),
            (["--handler", ""], 1),
            (["--search", " "], 2),
            (["--handler", "h", "--queue", ""], 1),
            (["--payload", "{ }"], 2),
            (["--handler", "h", "--payload", "{}"], 2),
            (["--payload", "null"], 2),
            (["--search", "no such text", "--search", "{"], 2),
            ([1, "--handler", "h"], 2),
            ([1, 2, "--limit", 1], 2),
        ]:
            command(name, *flags, "--yes", status=status)
    assert "one job's id" in command("retry", 1, 2, "--from-step", "a", status=2)
    assert app.jobs() == before


def test_several_ids_need_no_question_and_refusals_come_by_reason(app, command, bury):
    buried = [bury(), bury()]
    first, second = app.batch(["h", "h"])
    assert command("retry", *buried, buried[0], first, second, 99, status=1).splitlines() == [
        "Retried 2 jobs.",
        f"Refused 2 jobs ({first}, {second}): it is pending.",
        "Refused job 99: there is no such job.",
    ]
    assert command("skip", *buried) == "Skipped 2 jobs.\n"
    assert json.loads(command("cancel", first, "--json"))["changed"] == [first]
    assert json.loads(command("cancel", first, second, "--json", status=1)) == {
        "changed": [second],
        "refused": [{"reason": "it is cancelled", "ids": [first]}],
        "not_reached": 0,
        "descendants": 0,
    }


def test_a_filter_is_named_with_its_count_and_needs_a_yes(app, db, command, bury):
    junk = [bury("junk", {"to": "a"}), app.dispatch("junk", {"to": "a"})]
    app.dispatch("h", after=app.dispatch("h", after=junk[0]))
    other = app.dispatch("junk", {"to": "b"})
    flags = ["--handler", "junk", "--payload", '{"to":"a"}']
    plan = """Discard 2 jobs matching --handler junk --payload '{"to": "a"}', and 2 descendants"""

    output = command("discard", *flags, input="y\n", status=1)
    assert plan in output and "4 jobs in all" in output and "add --yes" in output
    assert db.count("cancelled") == 0
    assert plan in command("discard", *flags, "--yes")
    assert db.count("cancelled") == 4 and app.get(other).status == "pending"
    assert "nothing to discard" in command("discard", *flags)
    assert json.loads(command("discard", *flags, "--json"))["changed"] == []


def test_a_limit_takes_the_newest(app, command):
    ids = app.batch([{"handler": "h", "delay": 60}] * 3)
    assert "the newest 2 jobs" in command("run-now", "--handler", "h", "--limit", 2, "--yes")
    assert [job.id for job in app.jobs(state="delayed")] == ids[:1]


def test_the_question_on_a_terminal_covers_only_the_jobs_that_it_counted(app, db):
    app.batch(["junk"] * 3)
    for answer, status in [("\n", 1), ("y\n", 0)]:
        with Terminal("cancel", "--handler", "junk") as terminal:
            terminal.expect("Cancel 3 jobs matching --handler junk? [y/N]")
            assert db.count("cancelled") == 0
            latecomer = app.dispatch("junk") if status == 0 else None
            terminal.type(answer)
            assert terminal.wait() == status
            terminal.expect("3/3" if status == 0 else "Nothing was changed.")
    assert [job.id for job in app.jobs(status="pending")] == [latecomer]


@pytest.mark.parametrize("name", ["cancel", "discard"])
def test_the_report_counts_the_descendants(app, command, monkeypatch, name):
    def parents():
        ids = app.batch(["junk"] * 2)
        app.dispatch("h", after=app.dispatch("h", after=ids[0]))
        app.dispatch("h", after=ids)
        return ids

    monkeypatch.setattr(selection, "_PIECE", 1)
    assert command(name, *parents()).endswith("ed 2 jobs, with 3 descendants.\n")
    assert json.loads(command(name, *parents(), "--json"))["descendants"] == 3
    parents()
    assert command(name, "--handler", "junk", "-y").endswith("ed 2 jobs, with 3 descendants.\n")
    assert "3 descendants" in command(name, parents()[0])


def test_it_says_once_that_a_job_is_locked_and_goes_on_when_it_is_free(app, db):
    ids = app.batch(["junk"] * 3)
    db.execute("BEGIN")
    db.execute("SELECT FROM queuety.job WHERE id = ANY (%s) FOR UPDATE", ids[1:])
    with Terminal("discard", "--handler", "junk", "--yes") as terminal:
        terminal.expect("2 jobs (2, 3) are locked by an open transaction; waiting")
        db.execute("COMMIT")
        assert terminal.wait() == 0
        terminal.expect("Discarded 3 jobs.")
        assert terminal.screen.count("locked") == 1


@pytest.mark.parametrize(
    ("words", "report"),
    [
        (["discard", "--handler", "junk", "--yes"], "Discarded 2 jobs."),
        (["cancel", 2], "Nothing was changed."),
        (["edit", 2, "--payload", "[]"], "`queuety-pg inspect 2`"),
    ],
)
def test_the_first_ctrl_c_ends_the_wait_for_a_lock(app, db, words, report):
    app.batch(["junk"] * 3)
    before = app.get(2)
    with app.internals.connector.pool.transaction() as holder:
        holder.execute("SELECT FROM queuety.job WHERE id = 2 FOR UPDATE")
        with Terminal(*words) as terminal:
            terminal.expect("Job 2 ")
            terminal.expect("locked by an open transaction; waiting")
            terminal.type(CTRL_C)
            assert terminal.wait() == 130
            terminal.expect(report)
        assert not db.rows("""SELECT FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'""")
    assert app.get(2) == before


def test_a_second_ctrl_c_stops_a_piece_that_does_not_return(app, db):
    app.batch(["junk"] * 2)
    db.execute("""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(600); END';
        CREATE TRIGGER stall AFTER INSERT ON queuety.action EXECUTE FUNCTION stall()""")
    sleepers = """SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'PgSleep'"""
    with Terminal("discard", 1, 2) as terminal:
        until(lambda: len(db.rows(sleepers)))
        terminal.type(CTRL_C)
        terminal.expect("Ctrl-C again")
        terminal.type(CTRL_C)
        assert terminal.wait() == 130
        terminal.expect("may have committed")


@pytest.mark.parametrize("is_outage", [False, True])
def test_ctrl_c_or_an_outage_says_how_many_were_done(app, db, command, monkeypatch, is_outage):
    app.batch(["junk"] * 5)
    monkeypatch.setattr(selection, "_PIECE", 2)
    apply = selection.apply

    def stopped(*arguments):
        for piece in apply(*arguments):
            if not is_outage:
                signal.raise_signal(signal.SIGINT)
            yield piece
            raise DatabaseUnavailable("the database is unavailable")

    monkeypatch.setattr(selection, "apply", stopped)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        output = command("discard", "--handler", "junk", "--yes", status=1 if is_outage else 130)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert "Discarded 2 jobs." in output and "3 of 5 jobs still to do" in output
    assert db.count("cancelled") == 2
