"""Checks that the schedules fire."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.database import queries


def check_schedules(app: Queuety) -> Iterator[Finding]:
    for each in app.schedules():
        if each.last_error:
            yield Finding("schedules", "problem", f"{each.name}: {each.last_error}", "add it again")
    for name in app.internals.connector.run(queries.undeclared_schedules()):
        message = f"{name} was declared in code, and no live worker declares it"
        remedy = "if it was renamed or deleted, run `queuety-pg migrate --app … --prune`"
        yield Finding("schedules", "warning", message, remedy)
