"""The command that starts a PostgreSQL for development."""

import signal
from contextlib import suppress
from pathlib import Path

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main
from queuety_pg.cli.output import say
from queuety_pg.local_server import LocalServer, default_directory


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
