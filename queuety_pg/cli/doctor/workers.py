"""Checks that the jobs have workers to run them."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.cli.output import counted
from queuety_pg.database import queries


def check_workers(app: Queuety) -> Iterator[Finding]:
    state = app.internals.connector.run(queries.overview())
    workers = state["workers"]
    if workers:
        yield Finding("workers", "ok", counted(len(workers), "live worker"))
    else:
        yield Finding("workers", "warning", "none is live", "run `queuety-pg work --app …`")

    for waiting in state["unserved"]:
        queue, handler = waiting["queue"], waiting["handler"]
        if "needs_step_support" in waiting:
            message = f"jobs of {handler} have steps, which no live worker of {queue} can resume"
            remedy = "upgrade that queue's workers to a release that supports steps"
        elif any(queue in (worker["queues"] or [queue]) for worker in workers):
            message = f"no live worker of queue {queue} has handler {handler}, and its jobs wait"
            remedy = "deploy a worker whose --app defines it, or cancel the jobs"
        else:
            message = f"no live worker serves queue {queue}, where jobs of {handler} wait"
            remedy = f"run `queuety-pg work --queue {queue}`"
        yield Finding("unserved", "problem", message, remedy)
    for name in (queue["queue"] for queue in state["queues"] if queue["paused"]):
        yield Finding("paused", "warning", f"queue {name}", f"run `queuety-pg resume {name}`")
