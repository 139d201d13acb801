"""`migrate(conn=)`, against each real library."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy

from queuety_pg import InvalidInput, Queuety, SchemaError
from queuety_pg.database import schema
from tests.support.callers import CALLERS, Rollback, sqlalchemy_url
from tests.support.catalog import describe_schema
from tests.support.database import SqlWorker

AWKWARD = {"text": "100% :name $1 %s 'é😀' \\ $install$ $$ {braces}\t"}
SETTINGS = """
    SELECT name, setting FROM pg_settings WHERE name !~ '^plpgsql'  -- which appear on first use
    UNION SELECT 'user', current_user ORDER BY 1"""


@pytest.fixture
def shop():
    """Its own database does not exist, so it can only use a connection that it is given."""
    with Queuety("host=/nonexistent", retention_days=3) as shop:
        shop.register("bill", print, queue="billing")
        shop.schedule("nightly", shop.prepare("bill", AWKWARD), cron="0 3 * * *", timezone="Japan")
        yield shop


def is_installed(dsn):
    with psycopg.connect(dsn) as connection:
        return connection.execute("SELECT to_regnamespace('queuety')").fetchone() != (None,)


def make_outdated(db):
    db.execute("UPDATE queuety.installation SET checksum = 'of an older release'")


@pytest.mark.parametrize("library", CALLERS)
def test_it_publishes_in_the_callers_transaction(library, shop, app, db, dsn):
    async def scenario():
        async with CALLERS[library](dsn) as caller:
            with pytest.raises(Rollback):
                async with caller.transaction():
                    await caller.call(shop, "migrate", conn=caller.conn)
                    raise Rollback
            async with caller.transaction():
                await caller.call(shop, "migrate", conn=caller.conn)
                assert app.schedules() == []

    asyncio.run(scenario())
    assert app.get(db.value("SELECT queuety_dispatch('bill')")).queue == "billing"
    assert db.value("SELECT job -> 'payload' FROM queuety.schedule") == AWKWARD
    assert db.value("SELECT retention FROM queuety.installation").days == 3
    assert db.value("SELECT queuety.disagreements()") == []


def test_it_installs_with_the_caller_and_leaves_the_session_as_it_was(shop, dsn, empty_dsn):
    with psycopg.connect(empty_dsn) as connection:
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        connection.execute("CREATE SCHEMA shop; SET search_path = shop; SET lock_timeout = '7s'")
        before = connection.execute(SETTINGS).fetchall()
        shop.migrate(conn=connection)
        assert connection.execute(SETTINGS).fetchall() == before
        connection.execute("SELECT shop.queuety_dispatch('bill')")
        connection.rollback()
        assert not is_installed(empty_dsn)

        connection.autocommit = True
        shop.migrate(conn=connection)
    with psycopg.connect(dsn) as connection:
        shop.migrate(conn=connection)  # for its retention
    assert describe_schema(empty_dsn) == describe_schema(dsn)


def test_an_upgrade_tries_again_for_locks_and_keeps_the_callers_work(shop, db, dsn):
    make_outdated(db)
    with psycopg.connect(dsn) as connection, ThreadPoolExecutor(1) as thread:
        connection.execute("CREATE TABLE earlier ()")
        with psycopg.connect(dsn) as reader:
            reader.execute("LOCK queuety.installation IN SHARE MODE")
            upgrade = thread.submit(shop.migrate, conn=connection)
            db.wait_until_blocked()
            # This queues up behind the upgrade's locks, so it ends only as that backs off.
            db.execute("SELECT pg_advisory_xact_lock(1903519097, 4)")
            assert not upgrade.done()
        upgrade.result()
    assert db.value("SELECT count(*) FROM earlier") == 0
    assert db.value("SELECT checksum FROM queuety.installation") != "of an older release"


def test_it_gives_up_on_a_lock_with_a_short_error(shop, app, dsn, monkeypatch):
    monkeypatch.setattr(schema, "LOCK_RETRY_SECONDS", 0)
    app.add_schedule("nightly", "other", every=60)
    engine = sqlalchemy.create_engine(
        sqlalchemy_url(dsn, "psycopg2"), poolclass=sqlalchemy.NullPool
    )
    with psycopg.connect(dsn) as other, engine.connect() as connection:
        other.execute("SELECT FROM queuety.schedule FOR UPDATE")
        with pytest.raises(SchemaError, match="another transaction kept queuety's tab") as raised:
            shop.migrate(conn=connection)
    assert len(str(raised.value.__cause__)) < 1000


def test_an_upgrade_is_refused_under_an_old_snapshot(shop, db, dsn):
    make_outdated(db)
    with psycopg.connect(dsn) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        with pytest.raises(InvalidInput, match=r"needs READ COMMITTED, .* is REPEATABLE READ"):
            shop.migrate(conn=connection)


def test_a_role_that_may_not_install_is_told_who_may(shop, empty_dsn):
    with psycopg.connect(empty_dsn) as connection:
        connection.execute("SET ROLE pg_monitor")
        with pytest.raises(SchemaError, match="run migrate as the owner"):
            shop.migrate(conn=connection)


def test_an_async_connection_is_sent_to_amigrate(shop, dsn):
    async def scenario():
        async with await psycopg.AsyncConnection.connect(dsn) as connection:
            with pytest.raises(InvalidInput, match=r"await app\.amigrate"):
                shop.migrate(conn=connection)

    asyncio.run(scenario())


def test_workers_start_and_work_while_the_caller_has_yet_to_commit(shop, app, dsn, flush):
    shop.register("echo", print, max_attempts=9)
    flush("basic")
    job_id = app.dispatch("echo")
    with psycopg.connect(dsn) as connection:
        shop.migrate(conn=connection)
        flush("basic")
        assert app.get(job_id).status == "completed"


def test_it_routes_waiting_jobs_without_holding_up_maintenance(shop, app, db, dsn):
    db.execute("SELECT queuety.set_retention('0')")
    app.cancel(app.dispatch("other"))
    app.batch(["bill"] * 2500)
    shop.register("brief", print, expires_in=60)
    brief = app.dispatch("brief")
    with psycopg.connect(dsn) as connection:
        shop.migrate(conn=connection)
        db.execute("SELECT queuety.maintain()")
        assert db.count("cancelled") == 0
    assert app.stats("billing")["pending"] == 2500
    assert db.value("SELECT options ? 'expires_at' FROM queuety.job WHERE id = %s", brief)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_worker_does_not_wait_for_a_handler_that_is_being_published(shop, app, db, dsn, ending):
    db.execute("SET statement_timeout = '5s'")
    with psycopg.connect(dsn) as connection:
        shop.migrate(conn=connection)
        worker = SqlWorker(db, ["bill", "other"])
        bill, other = app.batch([{"handler": "bill", "queue": "default"}, "other"])
        assert worker.claim(2) == [other]
        getattr(connection, ending)()
    db.execute("SELECT queuety.maintain()")
    assert worker.claim() == [bill]
    queue = db.value("SELECT queue FROM queuety.handler WHERE name = 'bill'")
    assert queue == {"commit": "billing", "rollback": "default"}[ending]


@pytest.mark.parametrize("library", CALLERS)
def test_the_installers_warnings_are_logged_once(library, shop, app, db, dsn, caplog):
    app.dispatch("h")
    db.execute("SELECT setval('queuety.job_id', 1, false)")

    async def scenario():
        async with CALLERS[library](dsn) as caller, caller.transaction():
            for _ in range(2):
                await caller.call(shop, "migrate", conn=caller.conn)

    asyncio.run(scenario())
    [warning] = [record for record in caplog.records if record.name == "queuety_pg"]
    assert warning.levelname == "WARNING" and "set back" in warning.message


@pytest.mark.parametrize(
    ("is_upgrade", "is_live", "autocommit"),
    [(True, True, False), (False, True, False), (True, False, False), (True, True, True)],
)
def test_it_warns_only_if_workers_have_to_wait_for_the_commit(
    shop, db, dsn, caplog, is_upgrade, is_live, autocommit
):
    SqlWorker(db, ["h"])
    db.execute("UPDATE queuety.worker SET stale_timeout = %s", "1 hour" if is_live else "0")
    if is_upgrade:
        make_outdated(db)
    with psycopg.connect(dsn, autocommit=autocommit) as connection:
        shop.migrate(conn=connection)
    assert ("1 live worker" in caplog.text) == (is_upgrade and is_live and not autocommit)


def test_an_installation_that_its_snapshot_cannot_see_is_named(shop, empty_dsn):
    with psycopg.connect(empty_dsn) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")
        schema.migrate(empty_dsn)
        with pytest.raises(InvalidInput, match="installed after this REPEATABLE READ transaction"):
            shop.migrate(conn=connection)
