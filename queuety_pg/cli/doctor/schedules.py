"""Checks that the schedules fire."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding


def check_schedules(app: Queuety) -> Iterator[Finding]:
    for each in app.schedules():
        if each.last_error:
            yield Finding("schedules", "problem", f"{each.name}: {each.last_error}", "add it again")
