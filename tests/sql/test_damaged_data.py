"""Sequences that were set back, and text that is not UTF-8."""

import psycopg
import pytest

from queuety_pg import Queuety
from tests.support.database import Database, SqlWorker, with_database


def test_reused_ids_stop_no_job_and_migrate_repairs_them(app, db, command):
    worker = SqlWorker(db, ["h"])
    old = app.batch({"handler": "h", "payload": f"old {n}", "max_attempts": 1} for n in range(4))
    worker.claim(4)
    worker.fail(old[0], "the old one's failure")
    worker.complete(*old[1:])
    app.create_batch([]).dispatch()
    db.execute("""SELECT setval(name, 1, false) FROM unnest(
        '{queuety.job_id, queuety.batch_id_seq, queuety.worker_id_seq}'::regclass[]) name""")
    assert "queuety.job_id was set back" in command("doctor", status=1)

    worker = SqlWorker(db, ["h"])
    assert app.batch(("h", f"new {n}") for n in range(4)) == old == [1, 2, 3, 4]
    worker.claim(2)
    worker.complete(1)
    db.execute("SELECT queuety.complete(2, %s)", worker.claims[2])
    assert app.cancel(3)
    assert [app.get(id).payload for id in (1, 2, 3)] == ["new 0", "new 1", "new 2"]
    assert "the ids of 4 finished jobs again" in command("doctor", status=1)

    assert "4 finished job(s) have new ids" in command("migrate")
    assert "sequence" not in command("doctor") + command("migrate")
    worker.complete(*worker.claim())
    assert app.dispatch("h") > 4 and app.create_batch([]).dispatch() > 1
    assert db.value("SELECT count(DISTINCT id) FROM queuety_jobs WHERE id > 0") == 9
    [buried] = app.buried()
    assert buried.payload == "old 0"
    assert db.rows("SELECT job_id FROM queuety.failure") == [(buried.id,)]


def test_a_child_with_a_reused_id_waits_for_its_parent(app, db):
    worker = SqlWorker(db, ["h"])
    for _ in range(2):
        db.execute("SELECT setval('queuety.job_id', 1, false)")
        app.chain(["h"] * 3).dispatch()
        for job_id in (1, 2, 3):
            assert worker.claim(5) == [job_id]
            worker.complete(job_id)


@pytest.mark.parametrize("source", ["tick", "callback", "hook"])
def test_a_job_that_a_worker_enqueues_does_not_get_the_id_of_a_pending_one(app, db, source):
    worker = SqlWorker(db, ["h"])
    app.batch(["other"] * 3)
    app.add_schedule("tick", "follower", every=3600)
    app.create_batch(["h"]).then("follower").dispatch()
    app.dispatch("h", max_attempts=1, catch="follower")
    member, hooked = worker.claim(2)
    db.execute(
        "SELECT setval('queuety.job_id', 1, false); UPDATE queuety.schedule SET next_at = now()"
    )

    if source == "tick":
        db.execute("SELECT queuety.advance_schedule(queuety.due_schedules() -> 'due' -> 0)")
    elif source == "callback":
        worker.complete(member)
    else:
        worker.fail(hooked)
    assert db.value("SELECT id FROM queuety_jobs WHERE handler = 'follower'") > hooked


def test_a_token_is_not_given_out_again(app, db):
    worker = SqlWorker(db, ["h"])
    job_id = app.dispatch("h")
    worker.claim()
    stale = worker.claims[job_id]
    worker.report(job_id, "released")
    db.execute("SELECT setval('queuety.claim_token', 1, false)")
    worker.claim()
    db.execute("SELECT queuety.complete_many(ARRAY[%s::bigint], ARRAY[%s::bigint])", job_id, stale)
    assert db.job(job_id).status == "processing" and worker.claims[job_id] < 2**53


@pytest.fixture
def ascii_dsn(db):
    name = db.value("SELECT current_database() || '_ascii'")
    db.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")
    yield psycopg.conninfo.make_conninfo(with_database(db.dsn, name), client_encoding="utf8")
    db.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_a_payload_that_is_not_utf8_is_buried_and_stops_no_other(ascii_dsn):
    latin1 = r"convert_from('\x636166e9', 'SQL_ASCII')"
    db = Database(ascii_dsn)
    with db.connection, Queuety(ascii_dsn) as app:
        app.migrate()
        bad = db.value(f"SELECT queuety_dispatch('h', to_jsonb({latin1}))")
        good = app.dispatch("h", "café")
        worker = SqlWorker(db, ["h"], queues=None)
        assert worker.claim(5) == [good] and worker.reply["jobs"][0][-1] == "café"

        [buried] = app.buried()
        assert (buried.id, buried.payload) == (bad, "caf?") and "not UTF-8" in buried.last_error
        assert db.value(f"SELECT payload = to_jsonb({latin1}) FROM queuety_jobs WHERE id = {bad}")
        with pytest.raises(psycopg.Error):
            db.execute(f"SELECT queuety_dispatch('h', queue => {latin1})")
