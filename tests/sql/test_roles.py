"""Who may do what, in a database that a plain owner installed."""

import secrets
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queuety_pg import Queuety, QueuetyError
from tests.apps.middleware import Wrapped
from tests.support.database import SqlWorker, scratch_database
from tests.support.processes import WorkerProcess

KINDS = ("dispatcher", "reader", "worker", "operator")
ALLOWED = {
    "SELECT queuety_dispatch('h', is_unique => true)": "dispatcher worker operator",
    """SELECT queuety_chain('[{"handler": "h"}]')""": "dispatcher worker operator",
    "SELECT queuety_signal(queuety_dispatch('h'), 'go')": "dispatcher worker operator",
    "SELECT result FROM queuety_steps": "reader worker operator",
    "SELECT queuety.store_steps('[]'), queuety.run_children(1, 1, 'run')": "worker",
    "SELECT queuety_retry_from_step(1, 'a')": "operator",
    "SELECT payload FROM queuety_jobs": "reader worker operator",
    "SELECT queuety.get_job(1), queuety.overview()": "reader worker operator",
    "SELECT queuety_parent_results(1), queuety_batch_results(1)": "reader worker operator",
    "SELECT queuety.exchange(queuety.register_worker('w', NULL, '{}', 1), 1)": "worker",
    "SELECT queuety_cancel(1), queuety_purge('0'), queuety_resume('q')": "operator",
    "SELECT queuety_remove_schedule('s')": "operator",
    """SELECT queuety_add_schedule('t', '{"handler": "h"}', '@daily'), queuety_run_schedule('t'),
        queuety_pause_schedule('t'), queuety_resume_schedule('t')""": "operator",
    "SELECT queuety_find_jobs(), queuety.select_jobs('skip', '{}')": "reader worker operator",
    "SELECT due FROM queuety_backlog": "reader worker operator",
    "SELECT actor FROM queuety_actions": "reader worker operator",
    "SELECT queuety_run_now(0), queuety_skip(0), queuety_discard(0)": "operator",
    "SELECT queuety_set_payload(0, '1'), queuety.act_on_jobs('skip', '{0}')": "operator",
    "SELECT queuety_rerun(id) FROM queuety_dispatch('h') id WHERE queuety_cancel(id)": "operator",
    "SELECT payload FROM queuety.job": "",
    "SELECT queuety.grant_role(current_user, 'operator')": "",
    "SELECT queuety.archive('{}', '{}')": "",
}


@pytest.fixture
def logins(server_dsn, command):
    """A DSN for each kind of role, for the owner, and for a role that was granted nothing."""
    suffix, password = secrets.token_hex(4), secrets.token_hex(8)
    roles = {kind: f'{kind} "{suffix}' for kind in ("owner", "stranger", *KINDS)}
    with ExitStack() as cleanup:
        admin = cleanup.enter_context(psycopg.connect(server_dsn, autocommit=True))
        for name in (psycopg.sql.Identifier(role).as_string() for role in roles.values()):
            admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
            cleanup.callback(admin.execute, f"DROP ROLE {name}")
        dsn = cleanup.enter_context(scratch_database(server_dsn))
        database = conninfo_to_dict(dsn)["dbname"]
        owner = psycopg.sql.Identifier(roles["owner"]).as_string()
        admin.execute(f"ALTER DATABASE {database} OWNER TO {owner}")

        logins = {kind: make_conninfo(dsn, user=r, password=password) for kind, r in roles.items()}
        command("migrate", "--dsn", logins["owner"])
        for kind in KINDS:
            command("grant", roles[kind], "--as", kind, "--dsn", logins["owner"])
        yield logins


def may(dsn, statement):
    try:
        with psycopg.connect(dsn) as connection:
            connection.execute(statement)
    except psycopg.errors.InsufficientPrivilege:
        return False
    return True


def test_each_role_may_do_its_own_part_and_no_more(logins):
    for statement, allowed in ALLOWED.items():
        assert [k for k in (*KINDS, "stranger") if may(logins[k], statement)] == allowed.split()
    with (
        Queuety(logins["dispatcher"]) as app,
        pytest.raises(QueuetyError, match="queuety-pg grant"),
    ):
        app.get(1)


def test_revoke_shuts_a_role_out_for_good_and_leaves_the_owner_its_rights(logins, command):
    operator, owner = (conninfo_to_dict(logins[kind])["user"] for kind in ("operator", "owner"))
    as_owner = ("--dsn", logins["owner"])
    command("grant", owner, "--as", "reader", *as_owner)
    for role in (operator, owner):
        command("revoke", role, *as_owner)
    with psycopg.connect(logins["owner"]) as connection:
        connection.execute("UPDATE queuety.installation SET checksum = 'of an earlier release'")
    command("migrate", *as_owner)
    assert [statement for statement in ALLOWED if may(logins["operator"], statement)] == []
    assert may(logins["owner"], "SELECT queuety_dispatch('h'), (SELECT 1 FROM queuety_jobs)")
    assert "no grant to revoke" in command("revoke", operator, *as_owner, status=1)

    command("grant", operator, "--as", "reader", *as_owner)
    for statement, allowed in ALLOWED.items():
        assert may(logins["operator"], statement) == ("reader" in allowed)


def test_public_can_execute_nothing_and_entry_points_fix_their_search_path(db):
    functions = db.rows("""
        SELECT proname, prosecdef, proconfig,
            has_function_privilege('public', oid, 'EXECUTE') AS open
        FROM pg_proc WHERE pronamespace::regnamespace::text IN ('queuety', 'public')""")
    assert len(functions) > 100 and not [f.proname for f in functions if f.open]
    for function in functions:
        assert function.prosecdef or not function.proname.startswith("queuety_")
        assert not function.prosecdef or "search_path=pg_catalog, pg_temp" in function.proconfig


def test_the_roles_are_enough_for_real_work(logins, journal, tmp_path, command):
    with Queuety(logins["dispatcher"]) as app:
        app.create_batch([Wrapped(kind) for kind in ("rate", "throttle", "overlap")]).dispatch()
    command("schedule", "add", "s", "plain", "--cron", "0 0 1 1 *", "--dsn", logins["operator"])
    for name in ("middleware", "scheduled"):
        arguments = ["flush", "--app", f"tests.apps.{name}:app"]
        worker = WorkerProcess(arguments, tmp_path / "log", QUEUETY_DSN=logins["worker"])
        assert worker.wait() == 0, worker.log
    assert len(journal.entries("ended")) == 3
    for name in (
        "status",
        "list",
        "metrics",
        "budget",
        "limit",
        "backlog",
        "failures",
        "buried",
        "limits",
        "batches",
    ):
        command(name, "--dsn", logins["reader"])
    with psycopg.connect(logins["operator"]) as connection:  # a tick may have come after the flush
        connection.execute("SELECT queuety_cancel(id) FROM queuety_jobs WHERE status = 'pending'")
    assert "dead rows" in command("doctor", "--dsn", logins["reader"])


def test_a_hostile_search_path_changes_nothing(logins):
    with psycopg.connect(logins["operator"]) as connection:
        connection.execute("""
            CREATE TEMP TABLE job (id int); CREATE TEMP TABLE pg_trigger (id int);
            CREATE DOMAIN pg_temp.jsonb AS int CHECK (false);
            CREATE DOMAIN pg_temp.text AS int CHECK (false);
            CREATE DOMAIN pg_temp.timestamptz AS int CHECK (false);
            SET search_path = pg_temp, pg_catalog""")
        connection.execute("SELECT public.queuety_dispatch('h', unique_key => 'k', delay => '1 s')")
        connection.execute("SELECT public.queuety_cancel(public.queuety_dispatch('h'))")
    with Queuety(logins["reader"]) as app:
        assert (app.stats()["pending"], app.stats()["cancelled"]) == (1, 1)


def test_functions_and_operators_in_the_callers_path_are_never_called(db):
    db.execute("""
        CREATE SCHEMA trap;
        CREATE FUNCTION trap.clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql
            AS 'BEGIN RAISE EXCEPTION ''trapped''; END';
        CREATE FUNCTION trap.equal(text, text) RETURNS boolean LANGUAGE plpgsql
            AS 'BEGIN RAISE EXCEPTION ''trapped''; END';
        CREATE OPERATOR trap.= (LEFTARG = text, RIGHTARG = text, FUNCTION = trap.equal);
        SET search_path = trap, pg_catalog""")
    job_id = db.value("SELECT public.queuety_dispatch('h', is_unique => true)")
    assert SqlWorker(db, ["h"]).claim() == [job_id]
    with pytest.raises(psycopg.Error, match="trapped"):
        db.value("SELECT clock_timestamp()")
