"""An upgraded schema is the same as a fresh one."""

import secrets
import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support.catalog import describe_schema
from tests.support.processes import ROOT


def test_after_migrate(old_dsn, dsn, command):
    assert describe_schema(old_dsn) != describe_schema(dsn)
    command("migrate")
    assert describe_schema(old_dsn) == describe_schema(dsn)


def test_after_the_printed_script(old_dsn, dsn, command):
    psql = ["psql", "--set=ON_ERROR_STOP=1", old_dsn]
    subprocess.run(psql, input=command("migrate", "--sql"), text=True, check=True)
    assert describe_schema(old_dsn) == describe_schema(dsn)


@pytest.fixture
def role(server_dsn):
    name = f"queuety_test_{secrets.token_hex(4)}"
    with psycopg.connect(server_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name}")
        yield name
        admin.execute(f"DROP ROLE {name}")


@pytest.mark.parametrize("kind", ["dispatcher", "reader", "worker", "operator"])
def test_with_the_rights_that_the_release_granted(role, release, old_dsn, dsn, command, kind):
    release.command("grant", role, "--as", kind)
    command("migrate")
    command("grant", role, "--as", kind, "--dsn", dsn)
    assert describe_schema(old_dsn) == describe_schema(dsn)


def test_when_a_superuser_upgrades_what_another_role_owns(role, release, empty_dsn, command):
    with psycopg.connect(empty_dsn, autocommit=True) as superuser:
        superuser.execute(f"ALTER DATABASE {superuser.info.dbname} OWNER TO {role}")
        release.command("migrate", "--dsn", make_conninfo(empty_dsn, options=f"-c role={role}"))
        with superuser.transaction():
            superuser.execute(command("migrate", "--sql").encode())
            assert superuser.execute("SELECT current_user = session_user").fetchone() == (True,)
        owners = superuser.execute("""
            SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = 'queuety'::regnamespace
            UNION SELECT tableowner FROM pg_tables WHERE schemaname = 'queuety'""")
        assert owners.fetchall() == [(role,)]


def test_released_migrations_are_unchanged(release):
    released = list((release.site / "queuety_pg" / "sql" / "migrations").iterdir())
    assert released
    for path in released:
        assert (ROOT / "sql" / "migrations" / path.name).read_bytes() == path.read_bytes()
