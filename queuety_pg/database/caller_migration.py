"""Installing the schema on a connection of the caller's, inside whatever transaction it has open.

It is one statement with no parameters and no result. So it applies whole or not at all in
autocommit too, and a tool that only writes SQL to a file can take it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import sql

from queuety_pg.database import schema
from queuety_pg.database.adapters import adapt_for_scripts
from queuety_pg.database.adapters.adapter import diagnose
from queuety_pg.database.adapters.sqlalchemy import Offline
from queuety_pg.database.publication import Publication
from queuety_pg.database.sqlstates import own_error
from queuety_pg.logs import logger
from queuety_pg.values.errors import SchemaError
from queuety_pg.values.payloads import to_json

_NO_PRIVILEGE, _LOCK_NOT_AVAILABLE = "42501", "55P03"
# Behind a transaction pooler, in autocommit, it may reach a session that does not have the setting.
_WARNINGS = "SELECT pg_catalog.current_setting('queuety.install_warnings', true)"


def migrate_on(
    connection: object, api_schema: str | None = None, publication: Publication | None = None
) -> None:
    adapter, script = adapt_for_scripts(connection), _script(api_schema, publication)
    with _own_errors():
        adapter.execute(script)
    if not isinstance(adapter, Offline):
        _report(adapter.fetch(_WARNINGS, ()))


async def amigrate_on(
    connection: object, api_schema: str | None = None, publication: Publication | None = None
) -> None:
    adapter, script = adapt_for_scripts(connection), _script(api_schema, publication)
    with _own_errors():
        await adapter.aexecute(script)
    if not isinstance(adapter, Offline):
        _report(await adapter.afetch(_WARNINGS, ()))


def _report(collected: str | None) -> None:
    for message in json.loads(collected or "[]"):
        logger.warning("%s", message)


def _script(api_schema: str | None, publication: Publication | None) -> str:
    block = schema.read_script("install_for_caller.sql").format(
        installation=schema.install_block(api_schema),
        publication="\n".join(_publishing(publication)) if publication else "",
        seconds=schema.LOCK_RETRY_SECONDS,
        pause=schema.LOCK_RETRY_PAUSE,
        refusal=sql.quote(schema.locked_out()),
    )
    return schema.as_statement(block)


def _publishing(publication: Publication) -> Iterator[str]:
    if handlers := publication.by_kind["handler"]:
        yield f"PERFORM queuety.publish_in_transaction({sql.quote(to_json(handlers))}::jsonb);"
    if schedules := publication.by_kind["schedule"]:
        named = [{**schedule, "name": name} for name, schedule in schedules.items()]
        yield f"PERFORM queuety.publish_schedules({sql.quote(to_json(named))}::jsonb);"
    if (seconds := publication.by_kind["setting"].get("retention")) is not None:
        yield f"PERFORM queuety.set_retention(interval '{seconds:f} s');"


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        sqlstate, message = diagnose(error)
        if sqlstate == _NO_PRIVILEGE:
            raise schema.not_the_owner(message) from error
        if sqlstate == _LOCK_NOT_AVAILABLE:
            raise SchemaError(message) from error
        if (sqlstate or "").startswith("QP") and (own := own_error(sqlstate, message)):
            raise own from error
        raise
