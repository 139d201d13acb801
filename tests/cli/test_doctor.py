"""`queuety-pg doctor`."""

import json
import secrets

import psycopg

from tests.support.database import SqlWorker, with_database
from tests.support.waiting import until


def findings(command, *flags, status=0):
    return json.loads(command("doctor", "--json", *flags, status=status))


def test_a_healthy_installation(db, command):
    SqlWorker(db, ["h"])
    checks = ["schema", "rights", "listen", "workers", "dead rows", "snapshot"]
    assert [(f["check"], f["level"]) for f in findings(command)] == [(c, "ok") for c in checks]


def test_a_missing_schema(empty_dsn, command):
    [finding] = findings(command, "--dsn", empty_dsn, status=1)
    assert "queuety-pg migrate" in finding["remedy"]


def test_what_nobody_serves_comes_with_its_remedy(app, db, command):
    assert "queuety-pg work" in command("doctor")
    SqlWorker(db, ["h"])
    app.batch(["h", "stranger", {"handler": "h", "queue": "emails"}])
    app.pause("default")
    remedies = [finding["remedy"] for finding in findings(command, status=1) if finding["remedy"]]
    assert remedies == [
        "deploy a worker whose --app defines it, or cancel the jobs",
        "run `queuety-pg work --queue emails`",
        "run `queuety-pg resume default`",
    ]


def test_dead_rows_and_the_snapshot_that_keeps_them(app, db, dsn, command, monkeypatch):
    monkeypatch.setattr("queuety_pg.cli.doctor.vacuum._MANY_DEAD_ROWS", 100)
    monkeypatch.setattr("queuety_pg.cli.doctor.vacuum._OLD_SNAPSHOT_SECONDS", 0)
    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        app.batch(["h"] * 500)
        db.execute("DELETE FROM queuety.job; SELECT pg_stat_force_next_flush()")
        until(lambda: db.value("SELECT queuety.vacuum_health()")["dead_rows"])
        dead, snapshot = findings(command)[-2:]
        assert "500 dead rows" in dead["message"] and "VACUUM" in dead["remedy"]
        assert f"pg_terminate_backend({reader.info.backend_pid})" in snapshot["remedy"]


def test_a_dispatch_that_holds_retention_back(app, dsn, command, monkeypatch):
    monkeypatch.setattr("queuety_pg.cli.doctor.vacuum._OLD_SNAPSHOT_SECONDS", 0)
    with psycopg.connect(dsn) as user:
        app.dispatch("child", after=app.dispatch("h"), conn=user)
        [held] = [f for f in findings(command, status=1) if f["check"] == "retention"]
        assert f"pg_terminate_backend({user.info.backend_pid})" in held["remedy"]
    assert "retention" not in command("doctor", status=1)


def test_migrate_and_doctor_warn_of_sql_ascii(server_dsn, command):
    name = f"queuety_test_{secrets.token_hex(6)}"
    with psycopg.connect(server_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")
        try:
            for line in ("migrate", "migrate", "doctor"):
                output = command(line, "--dsn", with_database(server_dsn, name))
                assert output.count("the database's encoding is SQL_ASCII") == 1
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
