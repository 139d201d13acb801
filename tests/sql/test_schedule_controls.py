"""Running, pausing and resuming a schedule, and what is said of how it is doing."""

from contextlib import closing

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.sql.test_claim_plan import cost_of
from tests.sql.test_rollouts import start, stop
from tests.support.database import Database, SqlWorker

RUN, PAUSE, RESUME = (f"SELECT queuety_{verb}_schedule(%s)" for verb in ("run", "pause", "resume"))


def due(db):
    return db.value("SELECT queuety.due_schedules()")


def advance(db, entry, following=None):
    return db.value("SELECT queuety.advance_schedule(%s, %s)", Jsonb(entry), following)


def move_back(db, interval="1 hour"):
    move = (
        "UPDATE queuety.schedule SET next_at = next_at - %s::interval, created_at = created_at - %s"
    )
    db.execute(move + "::interval", interval, interval)


def tick(db):
    db.execute("UPDATE queuety.schedule SET next_at = now()")
    [entry] = due(db)["due"]
    assert advance(db, entry)
    return db.value("SELECT last_job_id FROM queuety.schedule")


def problems(app):
    return [(problem.kind, problem.job_id) for problem in app.schedules()[0].problems]


def add_many(db, count, prefix="s"):
    db.execute(
        """INSERT INTO queuety.schedule (name, job, every, timezone, overlap, created_at, next_at)
        SELECT %s || lpad(n::text, 5, '0'), '{"handler": "h"}', '1 h', 'UTC', 'allow', now(),
            now() + interval '1 h'
        FROM generate_series(1, %s) n""",
        prefix,
        count,
    )


def test_workers_see_nothing_of_a_paused_schedule(app, db):
    app.add_schedule("due", "h", every=3600)
    app.add_schedule("unread", "h", cron="0 3 * * *")
    app.add_schedule("stopped", "h", cron="0 3 * * *")
    db.execute("UPDATE queuety.schedule SET last_error = 'bad' WHERE name = 'stopped'")
    move_back(db)
    seen = due(db)
    for name in ("due", "unread", "stopped"):
        assert [db.value(PAUSE, name) for _ in range(2)] == [True, False]

    assert due(db) == {"due": [], "wait": None, "stopped": []}
    assert [advance(db, entry) for entry in seen["due"] + seen["stopped"]] == [False] * 3
    assert db.count("pending") == 0
    assert {(each.is_paused, each.next_at) for each in app.schedules()} == {(True, None)}


def test_a_pause_outlives_every_way_of_storing_the_schedule(app, db):
    first = start(db, 1)
    db.execute(PAUSE, "tick")
    stop(db, start(db, 2))
    stop(db, first)
    app.add_schedule("tick", "other", cron="* * * * *")
    app.schedule("tick", "h", every=5)
    app.migrate()
    declared = {
        "name": "tick",
        "job": {"handler": "h"},
        "every": 7,
        "timezone": "UTC",
        "overlap": "skip",
    }
    db.execute("SELECT queuety.publish_schedules(%s)", Jsonb([declared]))
    move_back(db)
    [schedule] = app.schedules()
    assert (schedule.every, schedule.is_paused, due(db)["due"]) == (7, True, [])

    assert app.remove_schedule("tick")
    app.add_schedule("tick", "h", every=5)
    assert not app.schedules()[0].is_paused


def test_resuming_drops_the_missed_ticks(app, db):
    app.add_schedule("cron", "h", cron="0 3 * * *")
    advance(db, due(db)["due"][0], db.value("SELECT now() + '1 hour'"))
    app.add_schedule("every", "h", every=86400 * 365)
    upcoming = [each.next_at for each in app.schedules()]
    for name in ("cron", "every"):
        db.execute(PAUSE, name)
        assert [db.value(RESUME, name) for _ in range(2)] == [True, False]
        db.execute(PAUSE, name)
    assert db.rows("SELECT next_at FROM queuety.schedule ORDER BY name") == [(t,) for t in upcoming]

    move_back(db, "20 years")
    for name in ("cron", "every"):
        db.execute(RESUME, name)
    [entry] = due(db)["due"]
    assert (entry["name"], entry["tick"]) == ("cron", None)
    assert db.value("SELECT %s::timestamptz > now() - interval '1 hour'", entry["after"])
    assert advance(db, entry, upcoming[0])
    assert ([each.next_at for each in app.schedules()], db.count("pending")) == (upcoming, 0)


def test_run_dispatches_what_a_tick_would_and_moves_no_tick(app, db):
    job = {"handler": "h", "payload": [1], "queue": "q", "concurrency_group": "g", "timeout": 5}
    app.add_schedule("s", job | {"concurrency_limit": 2}, every=86400 * 365)
    ticked = tick(db)
    [before] = app.schedules()
    db.execute(PAUSE, "s")
    ran = db.value(RUN, "s")
    assert app.schedules()[0].is_paused and db.value(RESUME, "s")
    [after] = app.schedules()
    assert (after.next_at, after.last_tick_at) == (before.next_at, before.last_tick_at)

    [plain] = app.batch([job | {"concurrency_limit": 2}])
    query = "SELECT lane, queue, payload, unique_key, options - 'schedule' FROM queuety.job"
    rows = db.rows(query)
    assert rows == rows[:1] * 3
    names = db.rows("SELECT id, options ->> 'schedule' FROM queuety.job ORDER BY id")
    assert names == [(ticked, "s"), (ran, "s"), (plain, None)]
    assert SqlWorker(db, ["h"], ["q"]).claim(3) == [ticked, ran]


@pytest.mark.parametrize(
    "call",
    [
        """queuety_dispatch('h', options => '{"schedule": "s"}')""",
        """queuety_dispatch_many('[{"handler": "h", "schedule": "s"}]')""",
        """queuety_add_schedule('t', '{"handler": "h", "schedule": "s"}', every => '1 h')""",
    ],
)
def test_no_dispatch_can_name_a_schedule(db, call):
    with pytest.raises(psycopg.Error, match='unknown option "schedule"'):
        db.execute(f"SELECT {call}")


@pytest.mark.parametrize("call", [RUN, PAUSE, RESUME])
def test_an_unknown_name_is_refused(db, call):
    for name, message in [("nightly", 'there is no schedule "nightly"'), (None, "name must be")]:
        with pytest.raises(psycopg.Error, match=message) as refusal:
            db.execute(call, name)
        assert refusal.value.sqlstate == "QP001"


def test_with_skip_a_run_overlaps_neither_a_tick_nor_another_run(app, db):
    app.add_schedule("s", "h", every=3600, overlap="skip")
    db.execute("UPDATE queuety.schedule SET next_at = now()")
    [entry] = due(db)["due"]
    with closing(Database(db.dsn).connection) as user, user.transaction():
        [(ran,)] = user.execute(RUN, ["s"])
        assert not advance(db, entry)
    assert advance(db, entry)
    with pytest.raises(psycopg.Error, match=f"may not overlap, and job {ran} has not finished"):
        db.execute(RUN, "s")
    assert db.count("pending") == 1
    app.cancel(ran)
    assert db.value(RUN, "s") > ran


def test_each_problem_is_named_for_as_long_as_it_lasts(app, db):
    app.add_schedule("s", {"handler": "h", "max_attempts": 2}, every=3600, overlap="skip")
    SqlWorker(db, ["h"], ["elsewhere"])
    move_back(db, "2 hours")
    assert problems(app) == [("overdue", None), ("unserved", None)]
    worker = SqlWorker(db, ["h"])
    first = tick(db)
    assert problems(app) == []

    app.pause("default")
    assert (tick(db), tick(db)) == (first, first)
    assert problems(app) == [("queue_paused", None), ("skipping", first)]
    assert "skipped 2 ticks" in app.schedules()[0].problems[1].message
    app.resume("default")
    worker.fail(*worker.claim())
    assert problems(app) == [("skipping", first), ("failing", first)]
    db.make_due()
    worker.fail(*worker.claim(), message="no disk")
    [problem] = app.schedules()[0].problems
    assert problem.message == f"job {first} is buried: ValueError: no disk"

    second = tick(db)
    [schedule] = app.schedules()
    assert (schedule.last_job.id, schedule.last_outcome.status) == (second, "buried")
    assert problems(app) == [("failing", first)]
    worker.complete(*worker.claim())
    assert (problems(app), app.schedules()[0].last_outcome.id) == ([], second)
    app.purge(0)
    [schedule] = app.schedules()
    assert (schedule.last_job_id, schedule.last_job, schedule.problems) == (second, None, ())


def test_jobs_that_always_outlast_the_next_tick_still_show_an_outcome(app, db):
    app.add_schedule("s", {"handler": "h", "max_attempts": 1}, every=3600)
    worker = SqlWorker(db, ["h"])
    first, second = tick(db), tick(db)
    worker.fail(*worker.claim())
    tick(db)
    assert problems(app) == [("failing", first)]
    worker.complete(*worker.claim())
    tick(db)
    assert (problems(app), app.schedules()[0].last_outcome.id) == ([], second)


def test_paused_schedules_cost_a_tick_nothing(app, db):
    add_many(db, 10_000)
    db.execute("""UPDATE queuety.schedule SET paused_at = now(),
        next_at = CASE WHEN name > 's05' THEN now() - interval '1 day' END""")
    db.execute("VACUUM queuety.schedule")
    app.add_schedule("z", "h", every=3600)
    db.execute("UPDATE queuety.schedule SET next_at = now() WHERE name = 'z'")
    buffers, rows = cost_of(db, lambda: advance(db, *due(db)["due"]))
    assert db.count("pending") == 1
    assert buffers < 100 and rows < 30


def test_a_page_reads_few_schedules_and_no_payload(app, db):
    add_many(db, 12_000)
    SqlWorker(db, ["h"])
    noise = db.value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100000) n")
    app.add_schedule("a large one", ("h", noise), every=3600)
    db.execute("UPDATE queuety.schedule SET last_error = 'bad' WHERE name = 's11000'")
    db.execute("ANALYZE queuety.schedule")
    page = "SELECT queuety.dashboard_schedules(NULL, %s, %s, 50)"
    toast = """SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class
        WHERE oid = 'queuety.schedule'::regclass"""
    with db.connection.transaction():
        before = db.value(toast)
        assert cost_of(db, lambda: db.value(page, None, None))[1] < 400
        notable = db.value("SELECT queuety.dashboard_notable_schedules(5)")
        assert db.value(toast) == before
    assert [each["name"] for each in notable][:1] == ["s11000"] and len(notable) == 6

    pages = [db.value(page, "problems", None)]
    while pages[-1]["next"]:
        pages.append(db.value(page, "problems", pages[-1]["next"]))
    found = [(each["examined"], [s["name"] for s in each["schedules"]]) for each in pages]
    assert found == [(5000, []), (5000, []), (2001, ["s11000"])]
