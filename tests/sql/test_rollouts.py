"""Whose settings and schedules are in force while releases come and go."""

from contextlib import closing

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import Queuety
from tests.support.database import Database
from tests.support.waiting import until

LIMIT = "SELECT (settings -> 'concurrency_limit')::int FROM queuety.handler WHERE name = 'h'"


def schedule(every):
    return {"job": {"handler": "h"}, "every": every, "timezone": "UTC", "overlap": "allow"}


def apply(db):
    until(lambda: db.value("SELECT queuety.apply_declarations()") == "done")


def start(db, number, lease="1 hour"):
    """A release whose limit and schedule both show its number."""
    id = db.value("SELECT queuety.begin_publication(%s)", lease)
    declare = "SELECT queuety.declare(%s, %s, %s)"
    db.execute(declare, id, "handler", Jsonb({"h": {"concurrency_limit": number}}))
    db.execute(declare, id, "schedule", Jsonb({"tick": schedule(number)}))
    apply(db)
    return id


def stop(db, id):
    db.execute("UPDATE queuety.publisher SET lease = '1 microsecond' WHERE id = %s", id)
    apply(db)


def in_force(db):
    every = db.rows("SELECT extract(epoch FROM every) FROM queuety.schedule WHERE name = 'tick'")
    return db.value(LIMIT), every and every[0][0]


def test_the_newest_publication_that_is_left_returns(db, command):
    start(db, 1, lease=None)
    assert "disagree" not in command("doctor")
    second, third, fourth = (start(db, number) for number in (2, 3, 4))
    assert in_force(db) == (4, 4)
    assert "disagree about handler h" in command("doctor")

    stop(db, third)
    assert in_force(db) == (4, 4)
    stop(db, fourth)
    assert in_force(db) == (2, 2) and "disagree" not in command("doctor")
    stop(db, second)
    assert in_force(db) == (1, 1)
    assert not db.value("SELECT queuety.renew_publication(%s, '1 hour')", second)


def test_the_last_publication_stays_and_so_does_a_change_by_hand(app, db):
    first, second = start(db, 1), start(db, 2)
    app.remove_schedule("tick")
    stop(db, second)
    stop(db, first)
    assert in_force(db) == (1, [])
    assert db.rows("TABLE queuety.declaration") == db.rows("TABLE queuety.publisher") == []


@pytest.mark.parametrize("is_worker", [True, False])
def test_a_session_that_publishes_has_a_lease_once_it_sends_heartbeats(db, is_worker):
    start(db, 1)
    session = Database(db.dsn)
    with session.connection:
        session.execute("SELECT queuety.publish(%s)", Jsonb({"h": {"concurrency_limit": 9}}))
        session.execute(
            "SELECT queuety.publish_schedules(%s)", Jsonb([schedule(9) | {"name": "tick"}])
        )
        if is_worker:
            session.execute("SELECT queuety.heartbeat('{}')")
    apply(db)
    assert in_force(db) == (9, 9)
    db.execute("UPDATE queuety.publisher SET lease = '1 microsecond' WHERE id < 0 AND lease > '0'")
    apply(db)
    assert in_force(db) == ((1, 1) if is_worker else (9, 9))


def test_a_schedule_that_a_user_has_locked_is_changed_later(db):
    start(db, 1)
    with closing(psycopg.connect(db.dsn)) as user:
        user.execute("SELECT queuety_remove_schedule('tick')")
        start(db, 2)
        assert in_force(db) == (2, 1)
    db.execute("UPDATE queuety.declaration SET apply_at = now() WHERE apply_at IS NOT NULL")
    until(lambda: apply(db) or in_force(db) == (2, 2))


def test_a_renamed_schedule_is_named_and_pruned(app, db, command):
    app.add_schedule("by hand", "h", every=60)
    old = start(db, 1)
    new = ["--app", "tests.apps.scheduled:app"]
    assert "tick stays, because a live worker" in command("migrate", *new, "--prune")
    assert "no live worker declares" not in command("doctor")

    stop(db, old)
    [line] = [line for line in command("doctor").splitlines() if "no live worker declares" in line]
    assert "tick was declared in code" in line
    assert "Schedule tick is removed" in command("migrate", *new, "--prune")
    names = {each.name for each in app.schedules()}
    assert len(names) == 3 and "by hand" in names and "tick" not in names
    assert "needs --app" in command("migrate", "--prune", status=2)


def test_repeated_migrations_do_not_pile_up_declarations(db):
    for _ in range(4):
        with Queuety(db.dsn) as app:
            app.register("h", print)
            app.migrate()
    assert db.value("SELECT count(*) FROM queuety.declaration WHERE name = 'h'") == 2


def test_zones_are_known_by_name_and_nothing_else_passes_for_one(db):
    unknown = "SELECT array_agg(name) FROM pg_timezone_names WHERE NOT queuety.is_time_zone(name)"
    assert [name for name in db.value(unknown) or [] if not name.startswith("posix/")] == []
    for name in ("UTC+3", "PST", "europe/berlin", "Etc/GMT+13", "Mars/Olympus", "3", "", None):
        assert db.value("SELECT queuety.is_time_zone(%s)", name) is False
