"""Checks that the database has the settings that the code declares."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.database import queries


def check_publications(app: Queuety) -> Iterator[Finding]:
    for each in app.internals.connector.run(queries.disagreements()):
        message = f"the database and a release disagree about {each['kind']} {each['name']}"
        remedy = "the newest to be published is in force; stop the workers of other releases"
        yield Finding("published", "warning", message, remedy)
