"""Checks that the schedules fire, and that their jobs get done."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.database import queries

_MOST_NAMED = 5
# Other checks name missing workers and paused queues.
_REMEDIES = {
    "overdue": "start a worker, or end that transaction",
    "skipping": "see why with `queuety-pg inspect`",
    "failing": "see why with `queuety-pg inspect`",
}


def check_schedules(app: Queuety) -> Iterator[Finding]:
    warnings = []
    for each in app.schedules():
        if each.last_error:
            yield Finding("schedules", "problem", f"{each.name}: {each.last_error}", "add it again")
        if each.is_paused:
            warnings.append((f"{each.name} is paused", "run `queuety-pg schedule resume`"))
        for problem in each.problems:
            if remedy := _REMEDIES.get(problem.kind):
                warnings.append((f"{each.name}: {problem.message}", remedy))
    if (others := len(warnings) - _MOST_NAMED) > 0:
        warnings[_MOST_NAMED:] = [(f"and {others:,} more", "see `queuety-pg schedule list`")]
    for message, remedy in warnings:
        yield Finding("schedules", "warning", message, remedy)
    for name in app.internals.connector.run(queries.undeclared_schedules()):
        message = f"{name} was declared in code, and no live worker declares it"
        remedy = "if it was renamed or deleted, run `queuety-pg migrate --app … --prune`"
        yield Finding("schedules", "warning", message, remedy)
