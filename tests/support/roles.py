"""Roles of a test's own, and databases that one of them owns."""

import secrets
from contextlib import ExitStack, contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support.database import scratch_database
from tests.support.server import quick_verifier

PASSWORD = secrets.token_hex(8)
# The first two are Supabase's. The others apply in every schema.
GENEROUS_DEFAULTS = """
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON FUNCTIONS TO {anon};
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO {anon};
    ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {friend} WITH GRANT OPTION;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {friend}, PUBLIC;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {friend}, PUBLIC;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {friend}, PUBLIC"""


class Site:
    """A database. Its roles go by short names, which statements give in braces."""

    def __init__(self, dsn, roles):
        self.superuser_dsn, self.roles = dsn, roles
        self.name = conninfo_to_dict(dsn)["dbname"]

    def dsn(self, role="owner"):
        if role == "superuser":
            return self.superuser_dsn
        return make_conninfo(self.superuser_dsn, user=self.roles[role], password=PASSWORD)

    def run(self, statements, role="owner"):
        with psycopg.connect(self.dsn(role)) as connection:
            cursor = connection.execute(statements.format(database=self.name, **self.roles))
            return cursor.description and cursor.fetchall()

    def allows(self, role, statement):
        try:
            self.run(statement, role)
        except psycopg.errors.InsufficientPrivilege:
            return False
        return True


@contextmanager
def sites(server_dsn, *short_names):
    """Creates the roles, and yields a function that makes an empty site for one of them to own."""
    roles = {name: f"{name}_{secrets.token_hex(4)}" for name in short_names}
    with psycopg.connect(server_dsn, autocommit=True) as admin, ExitStack() as cleanup:
        for role in roles.values():
            admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{quick_verifier(PASSWORD)}'")
            cleanup.callback(admin.execute, f"DROP ROLE IF EXISTS {role}")

        def new_site(owner="owner"):
            dsn = cleanup.enter_context(scratch_database(server_dsn))
            site = Site(dsn, roles | {"owner": roles[owner]})
            admin.execute(f"ALTER DATABASE {site.name} OWNER TO {roles[owner]}")
            return site

        yield new_site
