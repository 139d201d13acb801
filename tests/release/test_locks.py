"""What an upgrade waits for, and what waits for it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from queuety_pg.database import schema
from tests.support.database import Database, SqlWorker
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def thread():
    with ThreadPoolExecutor() as thread:
        yield thread


@pytest.fixture
def connect(old_dsn, thread):
    """Connections that are closed before the threads are waited for."""
    opened = []
    yield lambda: opened.append(psycopg.connect(old_dsn)) or opened[-1]
    for connection in opened:
        connection.close()


def upgrade(connection):
    connection.execute(schema.install_script().encode())


def test_a_claim_waits_before_it_locks_a_table_and_a_dispatch_does_not_wait(
    old_db, connect, thread
):
    worker = SqlWorker(Database(old_db.dsn), ["echo"])
    worker.claim()  # A session's first claim would wait earlier still, to look up its types.
    held = "SELECT count(*) FROM pg_locks WHERE relation IS NOT NULL AND granted AND pid = %s"
    with worker.db.connection, connect() as migration:
        upgrade(migration)
        claim = thread.submit(worker.claim)
        old_db.wait_until_blocked()
        assert old_db.value(held, worker.db.connection.info.backend_pid) == 0

        old_db.execute("SET lock_timeout = '1 ms'")
        job_id = old_db.value("SELECT queuety_dispatch('echo', is_unique => true)")
        migration.commit()
        assert claim.result(PATIENCE) == [job_id]


def test_an_open_transaction_that_has_dispatched_does_not_hold_it_up(old_db, connect):
    connect().execute("TABLE queuety_batches; SELECT queuety_dispatch('echo')")
    with connect() as migration:
        upgrade(migration)
    assert old_db.value("SELECT version FROM queuety.installation") == schema.current_version()


def test_it_gives_way_to_a_reader_of_the_view_that_it_replaces_and_tries_again(
    old_db, connect, thread
):
    reader = connect()
    reader.execute("TABLE queuety_jobs")
    migrating = thread.submit(schema.migrate, old_db.dsn)
    old_db.wait_until_blocked()
    old_db.wait_for(old_db.value("SELECT queuety_dispatch('echo')"), "pending")
    reader.commit()
    migrating.result(PATIENCE)
    assert old_db.value("SELECT version FROM queuety.installation") == schema.current_version()


@pytest.mark.parametrize(
    "chore",
    ["SELECT queuety.maintain()", "LOCK queuety.failure IN SHARE UPDATE EXCLUSIVE MODE"],
    ids=["maintain", "vacuum"],
)
def test_claims_go_on_while_it_waits_for_housekeeping(old_db, connect, thread, chore):
    worker, housekeeper, migration = SqlWorker(old_db, ["echo"]), connect(), connect()
    housekeeper.execute(chore)
    upgrading = thread.submit(upgrade, migration)
    # For longer than deadlock_timeout, which is when PostgreSQL would cancel an autovacuum.
    waited = "SELECT FROM pg_locks WHERE pid = %s AND waitstart < now() - interval '1.2 s'"
    until(lambda: old_db.rows(waited, migration.info.backend_pid) or upgrading.done())

    old_db.execute("SET lock_timeout = '1 ms'")
    assert [old_db.value("SELECT queuety_dispatch('echo')")] == worker.claim()
    housekeeper.commit()
    upgrading.result(PATIENCE)


def test_it_gives_up_before_a_users_transaction_would_be_aborted_as_a_deadlock(
    old_db, connect, thread
):
    user, bystander, migration = connect(), connect(), connect()
    for connection in (user, migration):
        connection.execute("SET deadlock_timeout = '600 ms'")
    user.execute("SELECT count(*) FROM queuety.rate_window")
    bystander.execute("SELECT queuety.list_budgets()")
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND pid = %s"

    # The upgrade takes the failures' table, and waits for the bystander and then for the user.
    upgrading = thread.submit(upgrade, migration)
    until(lambda: old_db.rows(waiting, migration.info.backend_pid) or upgrading.done())
    reading = thread.submit(user.execute, "SELECT queuety.last_failure(1)")
    bystander.execute("SELECT pg_sleep(0.25); COMMIT")

    with pytest.raises(psycopg.errors.LockNotAvailable):
        upgrading.result(PATIENCE)
    migration.rollback()
    assert reading.result(PATIENCE).fetchall() == [(None,)]
