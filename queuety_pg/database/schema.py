"""Installing the schema, and checking that the installed one suits this release."""

import hashlib
import itertools
import re
import time
from importlib.resources import files

import psycopg
from psycopg import sql

from queuety_pg.database.roles import split_role
from queuety_pg.database.sqlstates import translate
from queuety_pg.logs import logger
from queuety_pg.values.checks import to_name
from queuety_pg.values.errors import SchemaError
from queuety_pg.values.settings import connection_string

# The schema version of the oldest release whose workers can still run on this schema.
OLDEST_CLIENT = 1
LOCK_RETRY_SECONDS = 60
LOCK_RETRY_PAUSE = 0.5  # for the calls that queued up behind us to get through
# In the order in which they are applied. `api` comes last, since it sets the rights to the rest.
_FUNCTION_FOLDERS = (
    "base",
    "dispatch",
    "order",
    "lanes",
    "claim",
    "finish",
    "flow",
    "steps",
    "publish",
    "worker",
    "admin",
    "read",
    "api",
)
# The first migration cannot change, and this statement of it is refused to a role that may not
# create schemas, even if the schema exists. install.sql creates the schema in its place.
_CREATE_SCHEMA = "CREATE SCHEMA IF NOT EXISTS queuety;\n"
# The statements that define a public name. Only they may see the API schema; install.sql says why.
_PUBLIC_DEFINITION = re.compile(
    r"CREATE OR REPLACE (VIEW queuety_.*?;|FUNCTION queuety_.*?\$\$;)", re.DOTALL
)
_IN_API_SCHEMA = r"""PERFORM set_config('search_path', quote_ident(api_schema), true);
\g<0>
SET LOCAL search_path = '';"""


def _read_scripts(folder: str) -> dict[str, str]:
    """The scripts in a folder of sql/, by name and in order of name."""
    paths = sorted(files("queuety_pg").joinpath("sql", folder).iterdir(), key=lambda p: p.name)
    return {path.name: path.read_text("utf-8") for path in paths if path.name.endswith(".sql")}


def read_script(name: str) -> str:
    return _read_scripts("")[name]


def current_version() -> int:
    return len(_read_scripts("migrations"))


def install_script(api_schema: str | None = None) -> str:
    return f"{as_statement(install_block(api_schema))};\n"


def as_statement(block: str) -> str:
    """The PL/pgSQL block may hold users' text, so it is quoted with a tag that it does not hold."""
    tags = (f"$install{number or ''}$" for number in itertools.count())
    tag = next(tag for tag in tags if tag not in block)
    return f"DO {tag}\n{block}{tag}"


def install_block(api_schema: str | None) -> str:
    migrations = "\n".join(
        f"IF installed_version < {number} THEN\n{script}END IF;\n"
        for number, script in enumerate(_read_scripts("migrations").values(), start=1)
    ).replace(_CREATE_SCHEMA, "")
    scripts = _read_scripts("")
    functions = [
        f for name in _FUNCTION_FOLDERS for f in _read_scripts(f"functions/{name}").values()
    ]
    definitions = "\n".join([scripts["obsolete.sql"], scripts["types.sql"], *functions])
    definitions = _PUBLIC_DEFINITION.sub(_IN_API_SCHEMA, definitions)
    return scripts["install.sql"].format(
        api_schema=sql.quote(None if api_schema is None else _check_api_schema(api_schema)),
        version=current_version(),
        oldest_client=OLDEST_CLIENT,
        checksum=sql.quote(hashlib.sha256((migrations + definitions).encode()).hexdigest()),
        upgrade_locks=scripts["upgrade_locks.sql"],
        migrations=migrations,
        definitions=definitions,
    )


def _check_api_schema(name: str) -> str:
    # The name stands inside a dollar-quoted script, and PostgreSQL would cut a longer one short.
    if "$" in to_name("api_schema", name) or len(name.encode()) > 63:
        raise SchemaError(f"api_schema must be at most 63 bytes and without $, got {name!r}")
    return name


def migrate(dsn: str, api_schema: str | None = None) -> None:
    conninfo, set_role = split_role(connection_string(dsn, "queuety-pg migrate"))
    script = set_role + install_script(api_schema)
    give_up_at = time.monotonic() + LOCK_RETRY_SECONDS
    try:
        with psycopg.connect(conninfo) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            while not _try_install(connection, script):
                if time.monotonic() > give_up_at:
                    raise SchemaError(locked_out())
                time.sleep(LOCK_RETRY_PAUSE)
    except psycopg.errors.InsufficientPrivilege as error:
        raise not_the_owner(error.diag.message_primary) from error
    except psycopg.Error as error:
        raise translate(error) from error


def locked_out() -> str:
    return (
        f"migrate changed nothing: for {LOCK_RETRY_SECONDS} s, another transaction kept queuety's"
        " tables locked; end it (see pg_stat_activity) and try again"
    )


def not_the_owner(message: str | None) -> SchemaError:
    return SchemaError(
        f"{message}; run migrate as the owner of the database, or of the queuety schema once it"
        " exists"
    )


def _try_install(connection: psycopg.Connection[object], script: str) -> bool:
    """Logs the script's warnings once it has committed, since they may tell of its repairs."""
    warnings: list[str | None] = []

    def note(notice: psycopg.errors.Diagnostic) -> None:
        if (notice.sqlstate or "").startswith("QP"):
            warnings.append(notice.message_primary)

    connection.add_notice_handler(note)
    try:
        with connection.transaction():
            connection.execute(script.encode())
    except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
        return False
    finally:
        connection.remove_notice_handler(note)
    for warning in warnings:
        logger.warning("%s", warning)
    return True


def check_compatible(installed: dict[str, int | str]) -> None:
    needed = current_version()
    if int(installed["version"]) < needed:
        raise SchemaError(
            f"the schema is at version {installed['version']} and this release needs {needed};"
            " run `queuety-pg migrate`"
        )
    if int(installed["oldest_client"]) > needed:
        raise SchemaError(
            f"the schema is at version {installed['version']}, too new for this release (version"
            f" {needed}); run `pip install --upgrade` for queuety-pg"
        )
