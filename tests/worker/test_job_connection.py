"""The connection of `current_job().transaction()` behaves as in a block of psycopg's own."""

import psycopg
import pytest

from queuety_pg import current_job
from queuety_pg.testing import drain
from tests.support.waiting import until

INSERT = "INSERT INTO effect VALUES (%s)"
JOB_BACKENDS = """FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'queuety-pg job'"""


@pytest.fixture(autouse=True)
def effects(db):
    db.execute("CREATE TABLE effect (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    return lambda: [row.n for row in db.rows("SELECT n FROM effect ORDER BY n")]


def end_job_connections(db):
    assert db.rows(f"SELECT pg_terminate_backend(pid) {JOB_BACKENDS}")
    until(lambda: not db.rows(f"SELECT pid {JOB_BACKENDS}"))


def write(db):
    with current_job().transaction() as conn:
        conn.execute(INSERT, [1])
        raise psycopg.Rollback
    with pytest.raises(psycopg.errors.UniqueViolation), current_job().transaction() as conn:
        conn.cursor().executemany(INSERT, [[2], [2]])
    end_job_connections(db)
    with current_job().transaction() as conn:
        conn.execute(INSERT, [3])
        with conn.transaction(force_rollback=True):
            conn.execute(INSERT, [4])
        for method in (conn.commit, conn.rollback):
            with pytest.raises(psycopg.ProgrammingError):
                method()


async def write_async(db):
    async with current_job().transaction() as conn:
        await conn.execute(INSERT, [1])
        raise psycopg.Rollback
    with pytest.raises(psycopg.errors.UniqueViolation):
        async with current_job().transaction() as conn:
            await conn.cursor().executemany(INSERT, [[2], [2]])
    end_job_connections(db)
    async with current_job().transaction() as conn:
        await conn.execute(INSERT, [3])
        async with conn.transaction(force_rollback=True):
            await conn.execute(INSERT, [4])
        for method in (conn.commit, conn.rollback):
            with pytest.raises(psycopg.ProgrammingError):
                await method()


@pytest.mark.parametrize("function", [write, write_async])
def test_rollbacks_savepoints_a_failed_commit_and_a_closed_connection(app, db, effects, function):
    app.handler("write", max_attempts=1)(lambda payload: function(db))
    job_id = app.dispatch("write")
    drain(app)
    assert (db.job(job_id).status, effects()) == ("completed", [3])
