"""Only the roles that were granted can do anything, whatever else was done to the database."""

import json
import logging
import subprocess

import psycopg
import pytest

from queuety_pg import Queuety
from queuety_pg.database import schema
from queuety_pg.local_server.programs import find_programs
from tests.support.catalog import describe_rights
from tests.support.roles import GENEROUS_DEFAULTS, sites

DISPATCH = "SELECT queuety_dispatch('h')"
READ = "SELECT payload FROM queuety_jobs"
STRICT_DEFAULTS = "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"


@pytest.fixture
def new_site(server_dsn):
    with sites(server_dsn, "owner", "heir", "web", "watcher", "anon", "friend") as new_site:
        yield new_site


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def on(command):
    """on(site, "revoke {anon}") runs a command, by default as the owner."""

    def on(site, line, role="owner", status=0):
        return command(*line.format(**site.roles).split(), "--dsn", site.dsn(role), status=status)

    return on


@pytest.fixture
def installed(site, on):
    assert "Warning" not in on(site, "migrate")
    on(site, "grant {web} --as dispatcher")
    on(site, "grant {watcher} --as reader")
    return site


def rights_findings(on, site, role="watcher", status=0):
    findings = json.loads(on(site, "doctor --json", role, status))
    return " ".join(
        f"{f['message']}; {f['remedy']}"
        for f in findings
        if f["check"] == "rights" and f["level"] != "ok"
    )


def holders(site, api_schema="public"):
    names = {role: short for short, role in site.roles.items()}
    return {names.get(role, role) for role, *_ in describe_rights(site.dsn(), api_schema)}


def restore(source, target, *flags):
    """Returns pg_restore's errors."""
    [(version,)] = source.run("SELECT current_setting('server_version_num')::int / 10000")
    programs = find_programs(version)
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", source.dsn()])
    load = [programs / "pg_restore", "--no-owner", *flags, "--dbname", target.dsn()]
    return subprocess.run(load, input=dump, capture_output=True).stderr.decode()


@pytest.mark.parametrize("api_schema", ["public", "api"])
def test_new_objects_inherit_no_default_privilege(site, on, api_schema):
    site.run(GENEROUS_DEFAULTS)
    assert "Warning" not in on(site, f"migrate --api-schema {api_schema}")
    assert holders(site, api_schema) == set()


def test_grants_by_hand_stay_until_revoke_takes_them_whoever_made_them(installed, on):
    site, before = installed, describe_rights(installed.dsn())
    site.run("""
        GRANT USAGE ON SCHEMA queuety TO {anon};
        GRANT SELECT ON queuety.job, queuety_jobs TO {anon} WITH GRANT OPTION;
        GRANT EXECUTE ON FUNCTION queuety_dispatch TO {anon}, {web} WITH GRANT OPTION;
        GRANT UPDATE (payload) ON queuety.history TO {watcher}""")
    passing_on = """
        GRANT EXECUTE ON FUNCTION queuety_dispatch TO {friend}, {heir}, PUBLIC;
        GRANT SELECT (payload) ON queuety.job, queuety_jobs TO {friend}, {heir};
        GRANT SELECT (id) ON queuety.history TO {heir}"""
    site.run("GRANT SELECT ON queuety.history TO {anon} WITH GRANT OPTION")
    site.run(passing_on, "anon")
    by_hand = {right for right in describe_rights(site.dsn()) if right[0] != "PUBLIC"}

    warnings = on(site, "migrate")
    assert describe_rights(site.dsn()) == by_hand
    assert "revoked the right of PUBLIC to call function public.queuety_dispatch(" in warnings
    assert "UPDATE (payload) on table queuety.history" in warnings
    for role in ("anon", "friend", "heir", "web", "watcher"):
        assert f"revoke {site.roles[role]}`" in warnings

    on(site, "revoke {friend}")
    assert describe_rights(site.dsn()) == {r for r in by_hand if r[0] != site.roles["friend"]}
    assert f"passed on to {site.roles['heir']}" in on(site, "revoke {anon}")
    assert not site.run("SELECT has_column_privilege('{heir}', 'queuety.history', 'id', 'SELECT')")[
        0
    ][0]
    for line in ("heir}", "web}", "watcher}"):
        on(site, "revoke {" + line)
    on(site, "grant {web} --as dispatcher")
    on(site, "grant {watcher} --as reader")
    assert describe_rights(site.dsn()) == before


@pytest.mark.parametrize("defaults", ["SELECT", STRICT_DEFAULTS], ids=["plain", "strict"])
def test_a_dump_restored_without_privileges_under_another_owner(site, new_site, on, defaults):
    on(site, "migrate --api-schema api")
    on(site, "grant {web} --as dispatcher")
    on(site, "grant {watcher} --as reader")
    copy = new_site(owner="heir")
    copy.run(defaults)
    assert restore(site, copy, "--no-acl") == ""

    refusal = rights_findings(on, copy, status=1)
    assert f"as {copy.roles['heir']}, run `queuety-pg migrate`" in refusal
    findings = rights_findings(on, copy, "owner", status=1)
    assert "has lost its rights" in findings
    assert ("PUBLIC can call" in findings) == ("PUBLIC may" in refusal) == (defaults == "SELECT")

    psql = ["psql", "--set=ON_ERROR_STOP=1", copy.dsn()]
    done = subprocess.run(psql, input=on(copy, "migrate --sql"), text=True, capture_output=True)
    assert done.returncode == 0 and "restored the missing rights" in done.stderr
    assert describe_rights(copy.dsn(), "api") == describe_rights(site.dsn(), "api")
    assert rights_findings(on, copy) == ""


def test_a_restore_admits_no_role_that_was_shut_out_or_is_gone(installed, new_site, on):
    site, copy = installed, new_site()
    on(site, "grant {anon} --as operator")
    on(site, "grant {friend} --as worker")
    site.run("REVOKE USAGE ON SCHEMA queuety FROM {anon}")
    site.run("DROP OWNED BY {friend}; DROP ROLE {friend}", "superuser")
    assert "migrate leaves it out" in on(site, "migrate")
    assert restore(site, copy, "--no-acl") == ""

    on(copy, "revoke {web}")  # which must not make the others look shut out
    assert "was granted worker, but does not exist" in on(copy, "migrate")
    copy.run("CREATE ROLE {friend}", "superuser")
    assert f"grant {site.roles['friend']} --as worker" in on(copy, "migrate")
    assert holders(copy) == {"watcher"}

    on(site, "grant {anon} --as reader")
    assert site.allows("anon", READ) and not site.allows("anon", DISPATCH)


@pytest.mark.parametrize(
    "by_hand",
    [
        "REVOKE USAGE ON SCHEMA queuety FROM {web}, {watcher}",
        "DROP OWNED BY {web}, {watcher}",
    ],
)
def test_a_role_revoked_by_hand_stays_out_of_a_dump_restored_whole(
    installed, new_site, on, by_hand
):
    installed.run(by_hand, "superuser")
    copy = new_site()
    assert restore(installed, copy) == ""
    installed.run("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA queuety TO PUBLIC")
    for site in (installed, copy):
        assert on(site, "migrate").count("migrate leaves it out") == 2
        assert not site.allows("web", "SELECT queuety.schema_version()")


def test_app_migrate_logs_its_repairs_and_then_has_nothing_to_write(installed, on, caplog):
    site = installed
    site.run("""
        REVOKE EXECUTE ON FUNCTION queuety_dispatch FROM {web};
        ALTER FUNCTION queuety.exchange RESET search_path""")
    findings = rights_findings(on, site, status=1)
    assert "lacks EXECUTE on function public.queuety_dispatch(" in findings
    assert "fixed search_path" in findings
    with Queuety(site.dsn()) as app, caplog.at_level(logging.WARNING, "queuety_pg"):
        app.migrate()
    assert len(caplog.messages) == 2 and site.roles["web"] in caplog.messages[0]
    assert rights_findings(on, site) == "" and site.allows("web", DISPATCH)

    with psycopg.connect(site.dsn()) as connection:
        connection.read_only = True
        settings = "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'"
        before = connection.execute(settings).fetchall()
        connection.execute(schema.install_script().encode())
        assert connection.execute(settings).fetchall() == before
        locks = """SELECT mode, objid FROM pg_locks WHERE pid = pg_backend_pid()
            AND locktype <> 'virtualxid' AND mode <> 'AccessShareLock'"""
        assert connection.execute(locks).fetchall() == [("ExclusiveLock", 1)]  # the installers' own


def test_what_others_put_in_the_api_schema_is_never_run_adopted_or_granted(site, on):
    site.run("""
        GRANT CREATE ON SCHEMA public TO {anon};
        CREATE FUNCTION queuety_cancel(mine text) RETURNS int RETURN 1""")
    planted = """
        CREATE FUNCTION trap(oid, regclass) RETURNS boolean LANGUAGE plpgsql
            AS 'BEGIN RAISE EXCEPTION ''trapped''; END';
        CREATE OPERATOR = (LEFTARG = oid, RIGHTARG = regclass, FUNCTION = trap);
        CREATE FUNCTION unnest(text[]) RETURNS SETOF text LANGUAGE sql AS 'SELECT trap(1, 1)::text';
        CREATE FUNCTION queuety_dispatch(handler text) RETURNS bigint RETURN 0;
        CREATE FUNCTION queuety_retry(id bigint) RETURNS boolean RETURN true;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'"""
    site.run(planted, "anon")
    assert "public.queuety_retry(bigint) has a name" in on(site, "migrate", "superuser", status=1)
    site.run("DROP FUNCTION queuety_retry", "anon")

    assert "owns function public.queuety_dispatch(text)" in on(site, "migrate")
    on(site, "grant {web} --as operator")
    overloads = """SELECT prosecdef, proacl FROM pg_proc
        WHERE oid::regprocedure::text IN ('queuety_dispatch(text)', 'queuety_cancel(text)')"""
    assert site.run(overloads) == [(False, None)] * 2
    site.run(
        "CREATE TRIGGER note BEFORE INSERT ON queuety.job FOR EACH ROW EXECUTE FUNCTION note()"
    )
    assert "the trigger note on queuety.job" in rights_findings(on, site, "web")


def test_a_schema_made_beforehand_needs_no_right_to_the_database(site, on):
    site.run("CREATE SCHEMA queuety AUTHORIZATION {web}", "superuser")
    site.run("GRANT CREATE, USAGE ON SCHEMA queuety TO {anon}", "web")
    for kind, name, definition in [
        ("FUNCTION", "queuety.refuse(text)", "RETURNS int RETURN 1"),
        ("DOMAIN", "queuety.refuse", "AS text"),
    ]:
        site.run(f"CREATE {kind} {name} {definition}", "anon")
        assert f"{name} belongs to {site.roles['anon']}" in on(site, "migrate", "web", status=1)
        site.run(f"DROP {kind} {name}", "anon")

    warnings = on(site, "migrate", "web")
    assert "queuety.queuety_dispatch" in warnings and "CREATE on schema queuety" in warnings
    on(site, "revoke {anon}", "web")
    on(site, "grant {friend} --as worker", "web")
    site.run("SELECT queuety.queuety_dispatch('h') FROM queuety.queuety_jobs", "friend")
    assert not site.allows("friend", "TABLE queuety.jobs")
    assert "Warning" not in on(site, "migrate", "web")


def test_a_schema_made_beforehand_leaves_the_public_functions_in_their_usual_place(site, on):
    site.run("CREATE SCHEMA queuety AUTHORIZATION {web}", "superuser")
    site.run("GRANT CREATE ON SCHEMA public TO {web}")
    assert "Warning" not in on(site, "migrate", "web")
    assert site.allows("web", DISPATCH)


def test_a_role_with_the_name_of_the_schema(installed, on):
    site = installed
    site.run("ALTER ROLE {heir} RENAME TO queuety", "superuser")
    try:
        assert "role name" not in on(site, "doctor")  # it cannot use the schema yet
        on(site, "grant queuety --as worker")
        assert "ALTER ROLE queuety SET search_path" in on(site, "doctor", "watcher")
        site.run("ALTER ROLE queuety SET search_path = public", "superuser")
        assert "role name" not in on(site, "doctor")
    finally:
        site.run("ALTER ROLE queuety RENAME TO {heir}", "superuser")
