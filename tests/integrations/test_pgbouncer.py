"""Everything through the real PgBouncer, in transaction mode."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

from queuety_pg import Queuety, current_job
from queuety_pg.database.call import Call
from queuety_pg.local_server import account, folders
from queuety_pg.testing import drain
from tests.apps.middleware import Wrapped
from tests.support.django import manage
from tests.support.waiting import PATIENCE, until

CONFIGURATION = """
[databases]
* = host={info.host} port={info.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@pytest.fixture
def pooled_dsn(db, dsn):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("PgBouncer is not installed; .ci/run installs it")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder, info = folders.make_temporary_directory(), db.connection.info
    password = info.password or "unused"
    files = {
        "users": f'"{info.user}" "{password}"\n',
        "pgbouncer.ini": CONFIGURATION.format(info=info, port=port, folder=folder),
    }
    for name, text in files.items():
        with open(folder / name, "w", opener=folders.owner_only) as file:
            file.write(text)
        account.hand_over(folder / name)
    pooled = make_conninfo(dsn, host="127.0.0.1", port=port, password=password)

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(pooled):
            return True

    command = [program, "--quiet", folder / "pgbouncer.ini"]
    with subprocess.Popen(command, **account.process_options()) as pooler:
        try:
            until(answers)
            yield pooled
        finally:
            pooler.kill()
            shutil.rmtree(folder)


def test_without_a_direct_connection_it_works_by_polling_and_says_so(
    db, pooled_dsn, start_worker, command
):
    db.execute("DROP SCHEMA queuety CASCADE; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    db.execute("CREATE TABLE effect (attempt int)")
    with Queuety(pooled_dsn) as app:
        app.migrate()
        worker = start_worker("transactional", QUEUETY_DSN=pooled_dsn)
        start_worker("middleware", QUEUETY_DSN=pooled_dsn)
        worker.wait_for_log("the worker is polling; set QUEUETY_LISTEN_DSN")
        ids = [app.dispatch(name) for name in ["write", "write_async"] * 10]
        ids += app.batch([Wrapped("overlap")] * 3 + [{"handler": "plain", "unique": True}])
        for job_id in ids:
            app.wait(job_id, PATIENCE)
        app.purge(0)
    assert db.value("SELECT count(*) FROM effect") == 20
    assert "set QUEUETY_LISTEN_DSN" in command("doctor", "--dsn", pooled_dsn, status=1)


def test_the_probe_leaves_no_backend_of_a_busy_pool_listening(pooled_dsn, command):
    def channels_of_every_backend():
        with ExitStack() as stack:  # each open transaction keeps a backend to itself
            clients = [stack.enter_context(psycopg.connect(pooled_dsn)) for _ in range(3)]
            return [each.execute("SELECT pg_listening_channels()").fetchall() for each in clients]

    channels_of_every_backend()
    assert "set QUEUETY_LISTEN_DSN" in command("doctor", "--dsn", pooled_dsn)
    assert channels_of_every_backend() == [[], [], []]


def test_with_a_direct_connection_it_is_woken(db, dsn, pooled_dsn, start_worker):
    environment = {"QUEUETY_DSN": pooled_dsn, "QUEUETY_LISTEN_DSN": dsn}
    worker = start_worker("basic", "--poll-interval", 600, **environment)
    db.wait_until_asleep()
    with Queuety(pooled_dsn) as app:
        app.batch(["noop"] * 3000)
    db.wait_until_drained()
    assert "polling" not in worker.log


@pytest.fixture
def role(db):
    """The owner of an empty database, with a name that needs every kind of quoting."""
    name = f'site "100%s" \\ {secrets.token_hex(4)}'
    quoted, database = (sql.Identifier(x).as_string() for x in (name, db.connection.info.dbname))
    db.connection.execute(
        f"CREATE ROLE {quoted}; GRANT CREATE ON DATABASE {database} TO {quoted};"
        " DROP SCHEMA queuety CASCADE; DROP SCHEMA public CASCADE;"
        f" CREATE SCHEMA public AUTHORIZATION {quoted}"
    )
    yield name
    db.connection.execute(f"DROP OWNED BY {quoted} CASCADE; DROP ROLE {quoted}")


@pytest.mark.usefixtures("journal")
def test_djangos_assume_role_holds_and_is_left_on_no_backend(db, role, pooled_dsn, monkeypatch):
    escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
    with Queuety(make_conninfo(pooled_dsn, options=f"-c role={escaped}")) as app:

        @app.handler("sync")
        def in_a_transaction(payload):
            with current_job().transaction() as conn:
                roles.append(conn.execute("SELECT current_user").fetchone()[0])

        @app.handler("async")
        async def in_an_async_transaction(payload):
            async with current_job().transaction() as conn:
                roles.append((await (await conn.execute("SELECT current_user")).fetchone())[0])

        app.migrate()
        roles = [app.internals.connector.run(Call("current_user"))]
        app.batch(["sync", "async"])
        drain(app)
        job_id = app.dispatch("tests.apps.django_site.tasks.add", {"args": [1]})
    owner = "SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'queuety'"
    assert [db.value(owner), *roles] == [role] * 4
    with psycopg.connect(pooled_dsn, autocommit=True, prepare_threshold=None) as next_client:
        for _ in range(3):
            assert next_client.execute("SELECT current_user = session_user").fetchone() == (True,)

    monkeypatch.delenv("QUEUETY_DSN")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.apps.django_site.settings")
    monkeypatch.setenv("SITE_DSN", pooled_dsn)
    monkeypatch.setenv("SITE_ROLE", role)
    manage("queuety", "flush")
    assert db.job(job_id).status == "completed"
