"""Installing and upgrading the schema."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from queuety_pg import Queuety
from queuety_pg.database import schema
from tests.support.catalog import describe_schema


@pytest.fixture
def next_release(monkeypatch):
    """Gives this release one more migration, which needs the job table to itself, and one more
    field in a claim's type."""
    read_scripts = schema._read_scripts
    migration = """ALTER TABLE queuety.history ADD COLUMN note text;
        CREATE INDEX job_by_age ON queuety.job (created_at);\n"""

    def read_changed_scripts(folder):
        scripts = read_scripts(folder)
        if folder == "migrations":
            scripts["9999.sql"] = migration
        elif "types.sql" in scripts:
            scripts["types.sql"] = scripts["types.sql"].replace(
                " wanted int,", " wanted int, note text,"
            )
        return scripts

    return lambda: monkeypatch.setattr(schema, "_read_scripts", read_changed_scripts)


def test_ten_migrations_at_once_install_once(dsn, empty_dsn):
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(schema.migrate, [empty_dsn] * 10))
    assert describe_schema(empty_dsn) == describe_schema(dsn)


def test_the_printed_script_run_by_psql_gives_the_same_schema(dsn, empty_dsn, command):
    script = command("migrate", "--sql", "--dsn", "host=/nonexistent")
    for _ in range(2):
        psql = ["psql", "--set=ON_ERROR_STOP=1", empty_dsn]
        subprocess.run(psql, input=script, text=True, check=True)
    assert describe_schema(empty_dsn) == describe_schema(dsn)


def test_the_public_functions_can_go_in_another_schema(empty_dsn):
    with Queuety(empty_dsn) as app, psycopg.connect(empty_dsn, autocommit=True) as connection:
        app.migrate("My API")
        app.migrate()
        [job_id] = connection.execute("""SELECT "My API".queuety_dispatch('h')""").fetchone()
        assert app.get(job_id).handler == "h"


def test_an_upgrade_under_load_loses_nothing_and_equals_a_fresh_install(
    app, db, dsn, empty_dsn, start_worker, journal, next_release
):
    worker = start_worker("basic", "--workers", 2)
    db.wait_until_asleep(workers=2)
    next_release()
    ids = app.batch(["echo"] * 3000)
    with ThreadPoolExecutor(1) as thread:
        with psycopg.connect(dsn) as slow:
            ids.append(app.dispatch("echo", conn=slow))
            upgrade = thread.submit(schema.migrate, dsn)
            db.wait_until_blocked()
            ids.append(app.dispatch("echo"))  # which gets through, as the upgrade backs off
            assert not upgrade.done()
        while not upgrade.done():
            ids.append(app.dispatch("echo"))
        upgrade.result()
    db.wait_until_drained()
    worker.stop()  # the older release has carried on throughout

    assert sorted(run.id for run in journal.entries("ran")) == ids
    schema.migrate(empty_dsn)
    assert describe_schema(dsn) == describe_schema(empty_dsn)
    assert db.value("SELECT version FROM queuety.installation") == schema.current_version()
    assert db.value("SELECT (NULL::queuety.claim_round).note") is None


def test_an_upgrade_leaves_unchanged_types_and_the_users_own_functions_alone(db, dsn):
    objects = "SELECT 'queuety.claim_round'::regtype::oid AS type, 'queuety.mine'::regproc::oid"
    db.execute("CREATE FUNCTION queuety.mine() RETURNS int RETURN 1")
    before = db.rows(objects)
    db.execute("UPDATE queuety.installation SET checksum = 'of an earlier release'")
    schema.migrate(dsn)
    assert db.rows(objects) == before


def test_what_the_user_built_on_a_type_outlives_an_upgrade(db, dsn, next_release):
    db.execute("CREATE TABLE mine (reason queuety.refusal)")
    next_release()
    schema.migrate(dsn)
    assert db.rows("SELECT reason FROM mine") == []


def test_an_older_release_leaves_a_newer_schema_alone(db, dsn):
    db.execute("UPDATE queuety.installation SET version = 99, checksum = 'newer'")
    schema.migrate(dsn)
    assert db.value("SELECT checksum FROM queuety.installation") == "newer"


def test_a_worker_names_the_remedy_for_a_schema_that_it_cannot_use(db, empty_dsn, cli):
    work = ["work", "--app", "tests.apps.basic:app"]
    for change, remedy in [
        ("version = 0", "run `queuety-pg migrate`"),
        ("version = 99, oldest_client = 99", "pip install --upgrade"),
    ]:
        db.execute(f"UPDATE queuety.installation SET {change}")
        assert remedy in cli(*work, status=1).stderr
    assert "queuety-pg migrate" in cli(*work, "--dsn", empty_dsn, status=1).stderr
