"""Recurring jobs."""

import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import InvalidInput, Queuety
from queuety_pg.values.cron import next_tick
from tests.support.waiting import until


def move_back(db, interval):
    db.execute("UPDATE queuety.schedule SET next_at = next_at - %s::interval", interval)


def test_three_workers_make_one_job_of_each_tick(db, start_worker):
    for _ in range(3):
        start_worker("scheduled")
    db.wait_until_asleep(workers=3)
    seen = db.count("completed")
    until(lambda: db.count("completed") >= seen + 6)
    for name in ("cron", "every"):
        query = "SELECT date_trunc('second', created_at) FROM queuety_jobs WHERE payload = %s"
        seconds = db.rows(query, Jsonb(name))
        assert len(set(seconds)) == len(seconds) > 1


def test_two_workers_that_saw_the_same_tick_enqueue_it_once(app, db):
    app.add_schedule("s", "h", every=3600)
    move_back(db, "1 hour")
    [due] = db.value("SELECT queuety.due_schedules()")["due"]
    advance = "SELECT queuety.advance_schedule(%s)"
    assert [db.value(advance, Jsonb(due)) for _ in range(2)] == [True, False]
    assert db.count("pending") == 1


def test_ticks_missed_with_no_worker_become_one_job(app, db, flush):
    app.add_schedule("every", ("echo", "every"), every=timedelta(days=365))
    app.add_schedule("cron", ("echo", "cron"), cron="0 3 29 2 *", timezone="Asia/Tokyo")
    flush("basic")
    upcoming = [each.next_at for each in app.schedules()]
    assert db.count("completed") == 0
    move_back(db, "20 years")
    flush("basic")
    assert db.rows("SELECT result FROM queuety_jobs ORDER BY 1") == [("cron",), ("every",)]
    assert [each.next_at for each in app.schedules()] == upcoming
    assert f"{upcoming[0].astimezone(UTC):%m-%d %H}" == "02-28 18"


@pytest.mark.parametrize(("overlap", "jobs"), [("allow", 3), ("skip", 2)])
def test_skip_leaves_out_a_tick_while_the_last_job_is_unfinished(app, db, overlap, jobs):
    app.add_schedule("s", "h", every=3600, overlap=overlap)
    for tick in range(3):
        move_back(db, "1 hour")
        db.execute("SELECT queuety.advance_schedule(queuety.due_schedules() -> 'due' -> 0)")
        if tick == 1:
            app.cancel(1)
    assert db.value("SELECT count(*) FROM queuety_jobs") == jobs


@pytest.mark.parametrize("start", ["2026-03-27T12:00Z", "2026-10-23T12:00Z"])
@pytest.mark.parametrize("lateness", [0, 45])
def test_a_daily_job_runs_once_a_day_across_both_clock_changes(start, lateness):
    ticks = [datetime.fromisoformat(start)]
    for _ in range(4):  # 02:30 is skipped on one of these days, and comes twice on the other
        after = ticks[-1] + timedelta(minutes=lateness)
        ticks.append(next_tick("30 2 * * *", "Europe/Berlin", after))
    assert [tick.day - ticks[0].day for tick in ticks] == [0, 1, 2, 3, 4]


def test_an_hourly_job_runs_every_hour_across_a_clock_change():
    ticks = [datetime.fromisoformat("2026-10-24T23:00Z")]
    for _ in range(4):
        ticks.append(next_tick("0 * * * *", "Europe/Berlin", ticks[-1]))
    assert {b - a for a, b in pairwise(ticks)} == {timedelta(hours=1)}


@pytest.mark.parametrize(
    ("timing", "message"),
    [
        ({"cron": "0 9 * * *", "timezone": "Europe/Berln"}, "timezone .*Europe/Berlin"),
        ({"cron": "0 9 * * *", "timezone": "../etc"}, "timezone"),
        ({"cron": "0 0 30 2 *"}, "day"),
        ({"cron": "0 25 * * *"}, "cron"),
        ({"cron": "daily"}, "cron"),
        ({}, "either cron or every"),
        ({"cron": "* * * * *", "every": timedelta(minutes=1)}, "either cron or every"),
        ({"every": timedelta(0)}, "every must be"),
        ({"every": timedelta(minutes=1), "overlap": "queue"}, "overlap must be"),
    ],
)
def test_a_bad_schedule_is_refused_on_creation(db, timing, message):
    with pytest.raises(InvalidInput, match=f"schedule 'bad': .*{message}"):
        Queuety().schedule("bad", "h", **timing)
    named = "".join(f", {name} => %s" for name in timing)
    with pytest.raises(psycopg.Error, match=f'schedule "bad": .*{message}'):
        db.execute(
            f"""SELECT queuety_add_schedule('bad', '{{"handler": "h"}}'{named})""", *timing.values()
        )


def test_a_good_schedule_keeps_firing_beside_one_that_only_a_worker_can_fault(
    app, db, start_worker, command
):
    db.execute("""SELECT queuety_add_schedule('bad', '{"handler": "noop"}', '0 0 * * funday')""")
    db.execute("""SELECT queuety_add_schedule('good', '{"handler": "noop"}', every => '1 s')""")
    worker = start_worker("basic")
    until(lambda: db.count("completed") >= 2)
    assert worker.log.count("schedule bad has stopped") == 1
    assert "bad day-of-week" in command("schedule", "list")
    assert "bad day-of-week" in command("doctor", status=1)


def test_declaring_it_again_keeps_its_tick_unless_its_timing_changed(app, db):
    app.add_schedule("s", "h", every=3600)
    move_back(db, "1 hour")
    [before] = app.schedules()
    app.add_schedule("s", ("h", "new payload"), every=3600)
    assert app.schedules()[0].next_at == before.next_at
    app.add_schedule("s", "h", every=7200)
    assert app.schedules()[0].next_at > db.value("SELECT now()")


def test_the_schedule_commands(command):
    command("schedule", "add", "n", "h", "--cron", "0 3 * * *", "--payload", "[1]", "--queue", "q")
    [listed] = json.loads(command("schedule", "list", "--json"))
    assert listed["job"] == {"handler": "h", "payload": [1], "queue": "q"}
    assert "0 3 * * * (UTC)" in command("schedule", "list")
    command("schedule", "remove", "n")
    assert "there is no schedule 'n'" in command("schedule", "remove", "n", status=1)
