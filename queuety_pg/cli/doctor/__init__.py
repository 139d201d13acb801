"""The command that checks an installation, and says what to do about each finding.

A check is a function that takes the app and yields findings. To add one, list it in `_CHECKS`.
"""

from collections.abc import Iterator

import click
from psycopg.errors import InsufficientPrivilege

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.cli.doctor.installation import check_installation, check_version, explain_refusal
from queuety_pg.cli.doctor.lines import check_lines
from queuety_pg.cli.doctor.notifications import check_notifications
from queuety_pg.cli.doctor.publications import check_publications
from queuety_pg.cli.doctor.schedules import check_schedules
from queuety_pg.cli.doctor.sequences import check_sequences
from queuety_pg.cli.doctor.vacuum import check_vacuum
from queuety_pg.cli.doctor.workers import check_workers
from queuety_pg.cli.output import json_option, print_json, say
from queuety_pg.values.errors import QueuetyError, SchemaError

_CHECKS = (
    check_version,
    check_installation,
    check_sequences,
    check_notifications,
    check_workers,
    check_lines,
    check_vacuum,
    check_schedules,
    check_publications,
)


@main.command()
@click.option("--listen-dsn", help="The connection that workers LISTEN on.")
@json_option
@with_app
def doctor(app: Queuety, listen_dsn: str | None, as_json: bool) -> None:
    """Check the schema, rights, notifications, workers and VACUUM. Exits 1 for a problem."""
    app.internals.connector.override(listen_dsn=listen_dsn)
    findings = list(_run_checks(app))

    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            say(f"{finding.level:<9}{finding.check:<11}{finding.message}")
            if finding.remedy:
                say(f"{'':<20}remedy: {finding.remedy}")
    if any(finding.level == "problem" for finding in findings):
        raise SystemExit(1)


def _run_checks(app: Queuety) -> Iterator[Finding]:
    """An error is the last finding, because its cause would stop the later checks too."""
    try:
        for check in _CHECKS:
            yield from check(app)
    except SchemaError as error:
        message, _, remedy = str(error).partition("; ")
        yield Finding("schema", "problem", message, remedy)
    except QueuetyError as error:
        if isinstance(error.__cause__, InsufficientPrivilege):
            yield explain_refusal(app)
        else:
            yield Finding("connection", "problem", str(error), "check --dsn or QUEUETY_DSN")
