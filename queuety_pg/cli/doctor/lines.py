"""Checks that the lines of order keys can move."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.cli.status import describe_held_lines
from queuety_pg.database import queries


def check_lines(app: Queuety) -> Iterator[Finding]:
    run = app.internals.connector.run
    for held in run(queries.overview())["held_lines"]:
        first_id = held["first"][0]["job_id"]
        remedy = f"see `queuety-pg inspect {first_id}`; mend the cause, and retry each such job"
        yield Finding("order", "warning", describe_held_lines(held), remedy)
    for cycle in run(queries.waiting_cycles(is_thorough=True)):
        yield Finding("order", "problem", cycle, "cancel one of these jobs")
