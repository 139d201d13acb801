"""Checks of the schema, and of who can use it."""

import shlex
from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.database import queries, schema


def check_version(app: Queuety) -> Iterator[Finding]:
    installed = app.internals.connector.run(queries.schema_version())
    schema.check_compatible(installed)
    yield Finding("schema", "ok", f"version {installed['version']}")


def check_installation(app: Queuety) -> Iterator[Finding]:
    """The findings that `migrate` warns of too. Their rules are in installation_findings.sql."""
    findings = app.internals.connector.run(queries.check_installation().returning(list[Finding]))
    if not any(finding.check == "rights" for finding in findings):
        yield Finding("rights", "ok", "the granted roles have theirs, and no other role has any")
    yield from findings


def explain_refusal(app: Queuety) -> Finding:
    """Why the role that runs the checks was refused one."""
    access = app.internals.connector.run(queries.own_access())
    message = f"the role {access['role']} may not call the functions that doctor needs"
    if access["is_open_to_public"]:
        message += ", and PUBLIC may call the public ones, as after a restore without privileges"
    remedy = (
        f"as {access['owner'] or 'the owner'}, run `queuety-pg migrate` to restore lost rights, or"
        f" `queuety-pg grant {shlex.quote(access['role'])} --as reader` to give new ones"
    )
    return Finding("rights", "problem", message, remedy)
