"""Commands that start a PostgreSQL of their own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main
from queuety_pg.cli.output import print_table, say
from queuety_pg.database import queries
from queuety_pg.local_server import LocalServer, default_directory
from queuety_pg.values.errors import QueuetyError

_DEMO_APP = "queuety_pg.cli.demo_app"
_DEMO_SQL = """SELECT queuety_dispatch('greet', '{"name": "SQL"}', priority => 2)"""


@main.command()
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where its data is kept. Default: a folder in your data directory.",
)
def dev(directory: Path | None) -> None:
    """Run a local PostgreSQL with the schema installed, and print its DSN."""
    with suppress(KeyboardInterrupt), LocalServer(directory or default_directory()) as server:
        with Queuety(server.dsn) as app:
            app.migrate()
        say(f"PostgreSQL keeps its data in {server.directory}. Ctrl-C stops it.", err=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say(f"export QUEUETY_DSN={server.dsn}")
        server.wait()


@main.command()
def demo() -> None:
    """Dispatch and work a few jobs on a throwaway PostgreSQL."""
    from queuety_pg.cli.demo_app import app  # here, since importing it creates an app

    _step("Starting a throwaway PostgreSQL")
    with LocalServer.temporary(settings={"fsync": "off"}) as server, app:
        app.internals.connector.override(dsn=server.dsn, listen_dsn=server.dsn)
        app.migrate()

        _step("Dispatching from Python, and from SQL")
        with app.internals.connector.pool.connection() as connection:
            first = app.dispatch("greet", {"name": "Python"})
            say("app.dispatch('greet', {'name': 'Python'})")
            connection.execute(_DEMO_SQL)
            say(_DEMO_SQL)
            with connection.transaction(force_rollback=True):
                app.dispatch("greet", {"name": "nobody"}, conn=connection)
            say("and one in a transaction that rolls back, which will never run")
        flaky = app.dispatch("call_flaky_api", after=first)
        app.dispatch("greet", {"name": "a job that waited for the API"}, after=flaky)
        app.dispatch("charge_expired_card")
        say("and three more: one that fails once, one that waits for it, and one that gives up")

        _step("Working them with `queuety-pg flush`")
        flush = [sys.executable, "-m", "queuety_pg", "flush", "--app", f"{_DEMO_APP}:app"]
        if subprocess.run(flush, env=_environment_for(server.dsn)).returncode != 0:
            raise QueuetyError("the demo's worker failed; its log is above")

        _step("The outcome, as the queuety_jobs view has it")
        listed = app.internals.connector.run(queries.list_jobs(None, None, None, None, most=50))
        jobs = [job for entry in reversed(listed["jobs"]) if (job := app.get(entry["id"]))]
        print_table(
            [">id", "handler", "status", ">attempts", "result or error"],
            ([j.id, j.handler, j.status, j.attempts, j.result or j.last_error] for j in jobs),
        )
    _step("The server is gone. `queuety-pg dev` starts one that stays.")


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _environment_for(dsn: str) -> dict[str, str]:
    """Through the environment, since other users can read a command line."""
    return {**os.environ, "QUEUETY_DSN": dsn, "QUEUETY_LISTEN_DSN": dsn}
