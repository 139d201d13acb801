"""The command that serves the dashboard."""

from contextlib import suppress

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main, require_extra, with_app
from queuety_pg.database import queries, schema
from queuety_pg.logs import configure_logging, finish_logging, printable

_PASSWORD_VARIABLE = "QUEUETY_DASHBOARD_PASSWORD"


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8484,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--password",
    envvar=_PASSWORD_VARIABLE,
    show_envvar=True,
    help="Asked of every visitor. Needed for any address but loopback.",
)
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="A name that visitors reach it by. Can be repeated.",
)
@click.option("--read-only", is_flag=True, help="Offer no actions.")
@with_app
def dashboard(
    app: Queuety,
    host: str,
    port: int,
    password: str | None,
    names: tuple[str, ...],
    read_only: bool,
) -> None:
    """Serve the web dashboard."""
    require_extra("dashboard", "the dashboard", "jinja2", "starlette", "uvicorn")
    from queuety_pg.dashboard import create_dashboard, standalone

    if not password and not standalone.is_loopback(host):
        raise click.UsageError(
            f"--host {host!r} would open the dashboard to other machines, so it needs a password;"
            f" set {_PASSWORD_VARIABLE}"
        )
    # A wrong DSN or an old schema should fail here, not on the first page.
    schema.check_compatible(app.internals.connector.run(queries.schema_version()))
    configure_logging()
    click.get_current_context().call_on_close(finish_logging)
    access_check = standalone.AccessCheck([host, *names], password)
    with standalone.listen(host, port) as listener, suppress(KeyboardInterrupt):
        address = f"[{host}]" if ":" in host else host
        click.echo(f"The dashboard is at http://{printable(address)}:{listener.getsockname()[1]}/")
        standalone.serve(
            create_dashboard(app, authorize=access_check, read_only=read_only), listener
        )
