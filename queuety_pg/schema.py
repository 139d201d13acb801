"""Installing the schema, and checking that the installed one suits this release."""

import hashlib
import time
from importlib.resources import files

import psycopg
from psycopg import sql

from queuety_pg.calls import Call, translate
from queuety_pg.errors import SchemaError
from queuety_pg.options import to_name

# The schema version that the oldest release which can still work with these functions shipped.
OLDEST_CLIENT = 1
_LOCK_PATIENCE = 60

installed_version: Call[dict[str, int | str]] = Call("queuety.schema_version()")


def _read_folder(name: str) -> dict[str, str]:
    scripts = {path.name: path for path in files("queuety_pg").joinpath("sql", name).iterdir()}
    return {
        name: scripts[name].read_text("utf-8") for name in sorted(scripts) if name.endswith(".sql")
    }


def current_version() -> int:
    return len(_read_folder("migrations"))


def install_script(api_schema: str | None = None) -> str:
    migrations = "\n".join(
        f"IF installed_version < {number} THEN\n{script}END IF;\n"
        for number, script in enumerate(_read_folder("migrations").values(), start=1)
    )
    folders = ["base", "dispatch", "claim", "finish", "flow", "worker", "admin", "read", "api"]
    top = _read_folder(".")
    functions = "\n".join([top["obsolete.sql"], top["types.sql"], *(text for f in folders for text in _read_folder(f"functions/{f}").values())])

    template = files("queuety_pg").joinpath("sql", "install.sql").read_text("utf-8")
    return template.format(
        api_schema=sql.quote(None if api_schema is None else _check_api_schema(api_schema)),
        version=current_version(),
        oldest_client=OLDEST_CLIENT,
        checksum=sql.quote(hashlib.sha256((migrations + functions).encode()).hexdigest()),
        migrations=migrations,
        definitions=functions,
    )


def _check_api_schema(name: str) -> str:
    # The name stands inside a dollar-quoted script, and PostgreSQL would cut a longer one short.
    if "$" in to_name("api_schema", name) or len(name.encode()) > 63:
        raise SchemaError(f"api_schema must be at most 63 bytes and without $, got {name!r}")
    return name


def migrate(conninfo: str, api_schema: str | None = None) -> None:
    script = install_script(api_schema)
    give_up_at = time.monotonic() + _LOCK_PATIENCE
    try:
        with psycopg.connect(conninfo) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            while not _try_install(connection, script):
                if time.monotonic() > give_up_at:
                    raise SchemaError(
                        f"migrate changed nothing: for {_LOCK_PATIENCE} s, another transaction kept"
                        " queuety's tables locked; end it (see pg_stat_activity) and try again"
                    )
                time.sleep(0.5)  # lets through what queued behind our wait
    except psycopg.errors.InsufficientPrivilege as error:
        raise SchemaError(
            f"{error.diag.message_primary}; run migrate as the owner of the database, or of the"
            " queuety schema once it exists"
        ) from error
    except psycopg.Error as error:
        raise translate(error) from error


def _try_install(connection: psycopg.Connection[object], script: str) -> bool:
    try:
        with connection.transaction():
            connection.execute(script.encode())
    except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
        return False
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
