"""Making jobs, from Python and from SQL."""

import subprocess
import sys
import threading
from datetime import timedelta, timezone
from urllib.parse import urlencode

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import DatabaseUnavailable, Priority, Queuety, QueuetyError, SchemaError
from tests.support.database import SqlWorker
from tests.support.waiting import PATIENCE


def test_a_job_starts_with_the_defaults(app, db):
    for job in map(app.get, [app.dispatch("h"), db.value("SELECT queuety_dispatch('h')")]):
        assert (job.queue, job.payload, job.priority) == ("default", {}, Priority.LOW)
        assert (job.status, job.attempts, job.max_attempts) == ("pending", 0, 3)
        assert job.available_at == job.created_at


def test_every_route_takes_the_same_options(app, db):
    options = {"queue": "q", "priority": 2, "delay": 300, "max_attempts": 5}
    item = {"handler": "h", "payload": {"n": 1}, **options}
    pending = app.prepare("h", {"n": 1}).on_queue("q").with_priority(Priority.HIGH)
    ids = [
        app.dispatch("h", {"n": 1}, **options),
        pending.delay(timedelta(minutes=5)).max_attempts(5).dispatch(),
        *app.batch([item]),
        *db.value("SELECT queuety_dispatch_many(%s)", Jsonb([item])),
        db.value("""SELECT queuety_dispatch('h', '{"n": 1}', options => %s)""", Jsonb(options)),
        db.value("""SELECT queuety_dispatch('h', '{"n": 1}', queue => 'q', priority => 2,
            delay => '5 minutes', max_attempts => 5)"""),
    ]
    for job in map(app.get, ids):
        assert (job.payload, job.queue, job.priority, job.max_attempts) == ({"n": 1}, "q", 2, 5)
        assert job.available_at - job.created_at == timedelta(minutes=5)


def test_the_builder_sets_what_the_options_do(app, db):
    pending = app.prepare("h").backoff([1, 5], jitter=0.5).timeout(9).cost_units(2)
    built = pending.rate_limit(10, 60, key="api").concurrency_group("tenant", 3).dispatch()
    limits = {"rate_key": "api", "concurrency_group": "tenant", "concurrency_limit": 3}
    others = {"backoff": [1, 5], "jitter": 0.5, "timeout": 9, "cost_units": 2}
    stored = db.value("SELECT options FROM queuety.job WHERE id = %s", built)
    assert stored == {"rate_limit": 10, "rate_window": 60, **limits, **others}


def test_a_batch_returns_ids_in_input_order(app):
    items = [
        {"handler": f"h{n % 3}", "payload": {"n": n}, "priority": n % 4, "unique": n % 5 == 0}
        for n in range(50)
    ]
    assert [app.get(id).payload["n"] for id in app.batch(items)] == list(range(50))
    assert app.batch([]) == []


def test_a_job_commits_and_rolls_back_with_its_transaction(app, db, dsn):
    with psycopg.connect(dsn) as conn:
        app.dispatch("lost", conn=conn)
        conn.rollback()
        with conn.transaction(), app.using(conn):
            app.dispatch("kept")
            with conn.transaction(force_rollback=True):
                app.batch(["lost"])
            assert db.count("pending") == 0
    assert db.rows("SELECT handler FROM queuety_jobs") == [("kept",)]


def test_a_pending_job_is_inserted_once_and_only_if_wanted(app, db):
    pending = app.prepare("h")
    assert pending.id() == pending.dispatch() == pending.id()
    assert app.prepare("h").when(False).dispatch() is None
    assert app.prepare("h").unless(True).dispatch() is None
    assert db.count("pending") == 1
    with pytest.raises(QueuetyError, match="dispatched already"):
        pending.on_queue("late")


def test_a_dropped_pending_job_warns_and_is_not_dispatched(app, db):
    with pytest.warns(RuntimeWarning, match="never dispatched"):
        app.prepare("h").on_queue("q")
    assert db.count("pending") == 0


def test_dispatch_sync_runs_inline_without_a_database_or_middleware():
    def never(job, next):
        raise AssertionError

    app = Queuety("host=/nonexistent", middleware=[never])
    app.register("double", lambda payload: payload["n"] * 2)

    @app.handler("triple")
    async def triple(payload):
        return payload["n"] * 3

    assert [app.dispatch_sync(name, {"n": 2}) for name in ("double", "triple")] == [4, 6]
    with pytest.raises(QueuetyError, match="did you mean 'double'"):
        app.dispatch_sync("doubel")
    with pytest.raises(DatabaseUnavailable, match="/nonexistent"):
        app.dispatch("double")


def test_a_missing_schema_names_the_command(empty_dsn):
    with Queuety(empty_dsn) as app, pytest.raises(SchemaError, match="queuety-pg migrate"):
        app.dispatch("h")


def test_a_sqlalchemy_url_in_database_url_is_used(dsn, monkeypatch):
    parts = psycopg.conninfo.conninfo_to_dict(dsn)
    monkeypatch.delenv("QUEUETY_DSN")
    monkeypatch.setenv("DATABASE_URL", f"postgresql+psycopg:///?{urlencode(parts)}")
    with Queuety() as app:
        assert app.dispatch("h") == 1


def test_threads_share_an_app(app, db):
    def dispatch():
        for _ in range(20):
            app.dispatch("h")

    threads = [threading.Thread(target=dispatch) for _ in range(16)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert db.count("pending") == 320


FORKING = """
import os, sys
from queuety_pg import Queuety
from queuety_pg.database.call import Call

app = Queuety(pool_size=1)
backend = lambda: app.internals.connector.run(Call("pg_backend_pid()"))
app.dispatch("before")
parents = backend()
if (child := os.fork()) == 0:
    app.dispatch("child")
    sys.exit(backend() == parents)  # a normal exit, which runs finalisers
app.dispatch("parent")
assert os.waitpid(child, 0)[1] == 0
app.dispatch("after")
assert backend() == parents
"""


def test_a_forked_child_has_its_own_connections_and_leaves_the_parents_alone(db):
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=PATIENCE)
    assert db.count("pending") == 4


def test_the_databases_clock_and_no_time_zone_decides(app, db, monkeypatch):
    worker = SqlWorker(db, ["h"])
    db.execute("SET timezone = 'Pacific/Kiritimati'")
    monkeypatch.setenv("PGTZ", "Pacific/Pago_Pago")
    monkeypatch.setattr("time.time", lambda: 0.0)
    now = db.value("SELECT now()")
    east = timezone(timedelta(hours=9))

    delayed = app.dispatch("h", delay=60)
    timed = app.dispatch("h", run_at=(now + timedelta(seconds=60)).astimezone(east))
    due = app.dispatch("h", run_at=(now - timedelta(seconds=1)).astimezone(east))

    assert now + timedelta(seconds=60) <= app.get(delayed).available_at
    assert app.get(delayed).available_at <= db.value("SELECT now() + '60 s'")
    assert app.get(timed).available_at == now + timedelta(seconds=60)
    assert worker.claim(10) == [due]


def test_ids_past_32_bits_work_everywhere(app, db, flush):
    for sequence in ("queuety.job_id", "queuety.claim_token"):
        db.execute("SELECT setval(%s, 1e15::bigint)", sequence)
    first = app.dispatch("fail", {"times": 1}, backoff=[0], unique=True)
    second = app.dispatch("echo", {"n": 1}, after=first)
    flush("basic")
    assert (first, app.get(second).result) == (10**15 + 1, {"n": 1})
    assert app.purge(0) == 2
