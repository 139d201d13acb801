"""A prepared job, chain or batch is dispatched once, and again only if that was rolled back."""

import asyncio
import secrets

import psycopg
import pytest

from queuety_pg import InvalidInput, Queuety
from queuety_pg.dispatching import call_size, fate
from queuety_pg.dispatching.dispatcher import ManyJobs
from queuety_pg.dispatching.items import to_items
from tests.support.callers import CALLERS, Rollback
from tests.support.database import SqlWorker

BUILDERS = {
    "job": lambda app: app.prepare("h"),
    "unique": lambda app: app.prepare("h").unique(),
    "chain": lambda app: app.chain(["h"]),
    "batch": lambda app: app.create_batch(["h"]),
}


@pytest.fixture
def conn(db, dsn):
    """As a role that has only the dispatcher's grant."""
    role = f"queuety_test_{secrets.token_hex(6)}"
    db.execute(f"CREATE ROLE {role}; GRANT {role} TO current_user")
    db.execute("SELECT queuety.grant_role(%s, 'dispatcher')", role)
    with psycopg.connect(dsn, options=f"-c role={role}") as conn:
        yield conn
    db.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def finish_and_purge(app, db):
    worker = SqlWorker(db, ["h"])
    worker.complete(*worker.claim(10))
    return app.purge(0)


def test_only_a_rollback_makes_it_dispatch_again(app, db, conn):
    for build in BUILDERS.values():
        pending = build(app)
        ids = [pending.dispatch(conn=conn)]
        conn.rollback()
        with conn.transaction():
            with conn.transaction(force_rollback=True):
                ids.append(pending.dispatch(conn=conn))
            with conn.transaction():
                ids.append(pending.dispatch(conn=conn))
            assert pending.dispatch(conn=conn) == pending.dispatch() == ids[-1]
        assert len(set(ids)) == 3
        assert finish_and_purge(app, db) == 1
        assert pending.dispatch(conn=conn) == pending.dispatch() == ids[-1]
        assert db.count("pending") == 0


def test_a_savepoint_that_was_rolled_back_counts_although_its_transaction_commits(app, db, conn):
    pending = app.prepare("h")
    with conn.transaction(), conn.transaction(force_rollback=True):
        pending.id(conn=conn)
    assert db.job(pending.id()).id == pending.id() and db.count("pending") == 1


def test_a_unique_job_that_met_its_twin_is_dispatched_again_after_a_rollback(app, db, conn):
    twin, pending = app.dispatch("h", unique=True), app.prepare("h").unique()
    with conn.transaction(), conn.transaction(force_rollback=True):
        assert pending.dispatch(conn=conn) == twin
    finish_and_purge(app, db)
    assert db.job(pending.dispatch()).status == "pending"


@pytest.mark.parametrize("library", ["asyncpg", "Session on psycopg2", "Django from async code"])
def test_with_other_libraries(app, db, dsn, library):
    async def main(pending):
        async with CALLERS[library](dsn) as caller:
            with app.using(caller.conn):
                with pytest.raises(Rollback):
                    async with caller.transaction():
                        await caller.call(pending, "id")
                        raise Rollback
                async with caller.transaction():
                    return {await caller.call(pending, "id") for _ in range(2)}

    assert asyncio.run(main(app.prepare("h"))) == {db.value("SELECT id FROM queuety_jobs")}


def test_a_closed_connection_has_rolled_back(app, db, dsn, conn, monkeypatch):
    monkeypatch.setattr(fate, "_PATIENCE", 60)
    pending, lost = app.prepare("h"), psycopg.connect(dsn)
    first = pending.dispatch(conn=lost)
    lost.close()
    assert pending.dispatch(conn=conn) != first


def test_it_says_when_it_cannot_tell(app, dsn, conn, monkeypatch):
    monkeypatch.setattr(fate, "_PATIENCE", 0)
    pending = app.prepare("h")
    job_id = pending.dispatch(conn=conn)
    with psycopg.connect(dsn) as other, pytest.warns(RuntimeWarning, match="still open"):
        assert pending.dispatch(conn=other) == job_id

    monkeypatch.delenv("QUEUETY_DSN")
    monkeypatch.setenv("PGHOST", "/nonexistent")
    pending = Queuety().prepare("h")
    job_id = pending.dispatch(conn=conn)
    with pytest.warns(RuntimeWarning, match="pass conn= again"):
        assert pending.id() == job_id


def test_what_sql_would_refuse_leaves_the_transaction_usable(app, db, conn):
    class Seconds(float): ...

    with pytest.raises(InvalidInput, match="callback 'then': its job cannot be unique"):
        app.create_batch(["h"]).then(app.prepare("h").unique()).dispatch(conn=conn)
    with pytest.raises(InvalidInput, match=r"callback 'catch': .* or have parents"):
        app.create_batch(["h"]).catch({"handler": "h", "after": 1}).dispatch(conn=conn)
    with pytest.raises(InvalidInput, match="True or False"):
        app.create_batch(["h"]).allow_failures(None).dispatch(conn=conn)
    with pytest.raises(InvalidInput, match="at most 8 MiB"):
        app.dispatch("h", [1e300] * 100_000, conn=conn)
    chain = app.chain([link := app.prepare("h")])
    link.unique()
    with pytest.raises(InvalidInput, match="cannot be unique"):
        chain.dispatch(conn=conn)
    with pytest.raises(InvalidInput, match="at most 256 MiB"):
        app.batch([app.prepare("h", "x" * 1_000_000)] * 300, conn=conn)

    app.create_batch([]).then({"handler": "h", "unique": False, "after": []}).dispatch(conn=conn)
    app.dispatch("h", delay=Seconds(1), jitter=Seconds(0.5), conn=conn)
    conn.commit()
    assert db.count("pending") == 2


def test_no_call_that_passes_is_larger_as_jsonb_than_the_limit(db, monkeypatch):
    payloads = [[0] * 99, [1.1] * 99, [1e-300, 1e300, 10**200], [[], {}] * 99, {"é": ["", 1] * 99}]
    for payload in payloads:
        request = ManyJobs(to_items(lambda name: None, [("h", payload)] * 9))
        text = request.call().values[0]
        size = max(db.value("SELECT pg_column_size(%s::jsonb) - 4", text), len(text))
        with monkeypatch.context() as patch:
            patch.setattr(call_size, "MAX_CALL_BYTES", 2 * size)
            request.call()
            patch.setattr(call_size, "MAX_CALL_BYTES", size - 1)
            with pytest.raises(InvalidInput, match="a call takes at most"):
                request.call()
