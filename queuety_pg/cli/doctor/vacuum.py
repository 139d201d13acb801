"""Checks that VACUUM keeps up with the job table, and that no transaction holds retention back."""

from collections.abc import Iterator

from queuety_pg.app import Queuety
from queuety_pg.cli.doctor.finding import Finding
from queuety_pg.cli.output import counted, duration
from queuety_pg.database import queries

_MANY_DEAD_ROWS = 100_000
_OLD_SNAPSHOT_SECONDS = 600
_OLD_SNAPSHOT_TRANSACTIONS = 100_000
_SNAPSHOT_REMEDIES = {
    "session": "end its transaction, or run SELECT pg_terminate_backend({name})",
    "replication slot": "let its replica catch up, or drop the slot if nothing uses it",
    "prepared transaction": "finish it with COMMIT PREPARED or ROLLBACK PREPARED",
}


def check_vacuum(app: Queuety) -> Iterator[Finding]:
    health = app.internals.connector.run(queries.vacuum_health())
    message = f"{counted(health['dead_rows'], 'dead row')} in queuety.job"
    if not health["autovacuum"]:
        yield Finding("dead rows", "problem", f"{message}, and autovacuum is off", "turn it on")
    elif health["dead_rows"] > max(_MANY_DEAD_ROWS, health["live_rows"]):
        remedy = "run VACUUM queuety.job; if they stay, an old snapshot keeps them"
        yield Finding("dead rows", "warning", message, remedy)
    else:
        yield Finding("dead rows", "ok", message)

    if (holder := health["retention_holder"]) and holder["seconds"] > _OLD_SNAPSHOT_SECONDS:
        kind = "session" if holder["pid"] else "prepared transaction"
        who = f"session {holder['pid']}" if holder["pid"] else "a prepared transaction"
        message = (
            f"it has stood still for {duration(holder['seconds'])}, since {who} has dispatched a"
            " job with parents and has yet to commit"
        )
        remedy = _SNAPSHOT_REMEDIES[kind].format(name=holder["pid"])
        yield Finding("retention", "warning", message, remedy)

    if (oldest := health["oldest_snapshot"]) is None:
        yield Finding("snapshot", "ok", "none is open")
        return
    age = duration(oldest["seconds"]) or counted(oldest["transactions"], "transaction")
    message = f"the oldest is {age} old, and is held by {oldest['kind']} {oldest['name']}"
    if (oldest["seconds"] or 0) > _OLD_SNAPSHOT_SECONDS or (
        oldest["transactions"] > _OLD_SNAPSHOT_TRANSACTIONS
    ):
        remedy = _SNAPSHOT_REMEDIES[oldest["kind"]].format(**oldest)
        yield Finding("snapshot", "warning", f"{message}; VACUUM cannot pass it", remedy)
    else:
        yield Finding("snapshot", "ok", message)
