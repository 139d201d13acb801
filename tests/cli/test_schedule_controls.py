"""`schedule run`, `pause` and `resume`, and what `schedule list` and `doctor` say."""

import json
import re

from tests.sql.test_schedule_controls import add_many, tick
from tests.support.database import SqlWorker
from tests.support.waiting import until


def test_a_worker_ticks_only_while_the_schedule_is_not_paused(db, command, start_worker):
    def jobs_of(name):
        return db.value("SELECT count(*) FROM queuety_jobs WHERE payload #>> '{}' = %s", name)

    command("schedule", "add", "cron", "noop", "--cron", "0 0 1 1 *")
    assert "is paused" in command("schedule", "pause", "cron")
    assert "was paused already" in command("schedule", "pause", "cron")
    start_worker("scheduled")  # it declares this schedule with a tick each second
    until(lambda: jobs_of("every") >= 2)
    assert jobs_of("cron") == 0
    assert re.search(r"cron .* paused since .* CES?T", command("schedule", "list"))
    assert "cron is paused" in command("doctor")

    job_id = int(re.search(r"dispatched job (\d+)", command("schedule", "run", "cron"))[1])
    db.wait_for(job_id)
    assert "is resumed" in command("schedule", "resume", "cron")
    assert "was not paused" in command("schedule", "resume", "cron")
    until(lambda: jobs_of("cron") >= 2)


def test_an_unknown_name_is_an_error(command):
    for verb in ("run", "pause", "resume"):
        assert 'there is no schedule "nightly"' in command("schedule", verb, "nightly", status=1)


def test_the_list_has_the_next_tick_in_its_zone_the_last_outcome_and_problems(app, db, command):
    job = {"handler": "h", "max_attempts": 1}
    app.add_schedule("s\x1b", job, every=3600, timezone="Asia/Tokyo", overlap="skip")
    worker = SqlWorker(db, ["h"])
    buried = tick(db)
    worker.fail(*worker.claim())
    waiting = tick(db)
    tick(db)
    db.execute("UPDATE queuety.schedule SET next_at = '2100-01-03 22:00Z'")
    app.add_schedule("well", "h", every=3600)

    listed = command("schedule", "list")
    assert re.search(r"Mon 2100-01-04 07:00 JST \(in .*\) +2 pending; 1 buried ", listed)
    for output in (listed, command("doctor")):
        assert f"s\\x1b: it has skipped a tick, because job {waiting} has not finished" in output
        assert f"s\\x1b: job {buried} is buried: ValueError: boom" in output

    def names(*flags):
        return [each["name"] for each in json.loads(command("schedule", "list", "--json", *flags))]

    assert (names("--problems"), names("--search", " ELL ")) == (["s\x1b"], ["well"])
    assert "No schedule matches" in command("schedule", "list", "--paused")


def test_doctor_names_only_a_few_of_many_paused_schedules(db, command):
    add_many(db, 1005)
    db.execute("SELECT queuety_pause_schedule(name) FROM queuety.schedule")
    output = command("doctor")
    assert (output.count(" is paused"), output.count("and 1,000 more")) == (5, 1)
