"""The command that checks an installation, and says what to do about each finding."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import click
import psycopg

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import counted, duration, json_option, print_json, say
from queuety_pg.database import queries, schema
from queuety_pg.database.sqlstates import translate
from queuety_pg.values.errors import QueuetyError, SchemaError
from queuety_pg.values.settings import Settings
from queuety_pg.worker.connection import WorkerConnection
from queuety_pg.worker.listener import notifications_arrive

_MANY_DEAD_ROWS = 100_000
_OLD_SNAPSHOT_SECONDS = 600
_OLD_SNAPSHOT_TRANSACTIONS = 100_000
_SNAPSHOT_REMEDIES = {
    "session": "end its transaction, or run SELECT pg_terminate_backend({name})",
    "replication slot": "let its replica catch up, or drop the slot if nothing uses it",
    "prepared transaction": "finish it with COMMIT PREPARED or ROLLBACK PREPARED",
}


@dataclass
class Finding:
    check: str
    level: Literal["ok", "warning", "problem"]
    message: str
    remedy: str | None = None


@main.command()
@click.option("--listen-dsn", help="The connection that workers LISTEN on.")
@json_option
@with_app
def doctor(app: Queuety, listen_dsn: str | None, as_json: bool) -> None:
    """Check the schema, notifications, workers and VACUUM. Exits 1 if it finds a problem."""
    app.internals.connector.override(listen_dsn=listen_dsn)
    findings = [_check_schema(app)]
    if findings[0].level == "ok":
        findings.append(asyncio.run(_check_listen(app.internals.connector.settings)))
        findings += _check_workers(app.internals.connector.run(queries.overview()))
        findings += _check_vacuum(app.internals.connector.run(queries.vacuum_health()))
        findings += [
            Finding("schedules", "problem", f"{each.name}: {each.last_error}", "add it again")
            for each in app.schedules()
            if each.last_error
        ]

    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            say(f"{finding.level:<9}{finding.check:<11}{finding.message}")
            if finding.remedy:
                say(f"{'':<20}remedy: {finding.remedy}")
    if any(finding.level == "problem" for finding in findings):
        raise SystemExit(1)


def _check_schema(app: Queuety) -> Finding:
    try:
        installed = app.internals.connector.run(queries.schema_version())
        schema.check_compatible(installed)
    except SchemaError as error:
        message, _, remedy = str(error).partition("; ")
        return Finding("schema", "problem", message, remedy)
    except QueuetyError as error:
        return Finding("connection", "problem", str(error), "check --dsn or QUEUETY_DSN")
    return Finding("schema", "ok", f"version {installed['version']}")


async def _check_listen(settings: Settings) -> Finding:
    sender = WorkerConnection(settings.dsn, "doctor")
    receiver = WorkerConnection(settings.listen_dsn or settings.dsn, "doctor")
    try:
        if await notifications_arrive(await receiver.connect(), sender):
            return Finding("listen", "ok", "a notification made the round trip")
        cause = "notifications do not arrive, as behind a transaction pooler"
    except psycopg.Error as error:
        cause = str(translate(error))
    finally:
        await sender.close()
        await receiver.close()
    remedy = "set QUEUETY_LISTEN_DSN to a direct connection; until then, workers poll"
    return Finding("listen", "warning", cause, remedy)


def _check_workers(state: dict[str, list[dict[str, Any]]]) -> Iterator[Finding]:
    workers = state["workers"]
    if workers:
        yield Finding("workers", "ok", counted(len(workers), "live worker"))
    else:
        yield Finding("workers", "warning", "none is live", "run `queuety-pg work --app …`")

    for waiting in state["unserved"]:
        queue, handler = waiting["queue"], waiting["handler"]
        if any(queue in (worker["queues"] or [queue]) for worker in workers):
            message = f"no live worker of queue {queue} has handler {handler}, and its jobs wait"
            remedy = "deploy a worker whose --app defines it, or cancel the jobs"
        else:
            message = f"no live worker serves queue {queue}, where jobs of {handler} wait"
            remedy = f"run `queuety-pg work --queue {queue}`"
        yield Finding("unserved", "problem", message, remedy)
    for name in (queue["queue"] for queue in state["queues"] if queue["paused"]):
        yield Finding("paused", "warning", f"queue {name}", f"run `queuety-pg resume {name}`")


def _check_vacuum(health: dict[str, Any]) -> Iterator[Finding]:
    message = f"{counted(health['dead_rows'], 'dead row')} in queuety.job"
    if not health["autovacuum"]:
        yield Finding("dead rows", "problem", f"{message}, and autovacuum is off", "turn it on")
    elif health["dead_rows"] > max(_MANY_DEAD_ROWS, health["live_rows"]):
        remedy = "run VACUUM queuety.job; if they stay, an old snapshot keeps them"
        yield Finding("dead rows", "warning", message, remedy)
    else:
        yield Finding("dead rows", "ok", message)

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
