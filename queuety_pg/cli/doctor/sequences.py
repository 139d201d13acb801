"""Checks that no id is given out twice, as after a cutover by logical replication."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.cli.output import counted
from queuety_pg.database import queries

_REMEDY = "run `queuety-pg migrate`"


def check_sequences(app: Queuety) -> Iterator[Finding]:
    health = app.internals.connector.run(queries.sequence_health())
    for name in health["behind"]:
        message = f"the sequence {name} was set back, and gives out ids that are in use"
        yield Finding("sequences", "problem", message, _REMEDY)
    if count := health["misnumbered"]:
        jobs = counted(count, "finished job")
        message = f"the sequence queuety.job_id has given out the ids of {jobs} again"
        yield Finding("sequences", "problem", message, _REMEDY)
