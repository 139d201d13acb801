"""What all commands share: the group, --dsn and --app, and how errors are shown."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import click

from queuety_pg.app import Queuety
from queuety_pg.loading import load_app
from queuety_pg.logs import printable
from queuety_pg.values.errors import QueuetyError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except QueuetyError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="queuety-pg")
def main() -> None:
    """A job queue that lives inside PostgreSQL."""


def with_app(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --dsn and --app, and passes the app as the command's first argument."""

    @click.option("--dsn", help="The database. Default: QUEUETY_DSN, DATABASE_URL, then PG*.")
    @click.option(
        "--app", "location", envvar="QUEUETY_APP", metavar="MODULE:NAME", help="Your app."
    )
    @functools.wraps(command)
    def run(dsn: str | None, location: str | None, **arguments: Any) -> None:
        with load_app(location) if location else Queuety() as app:
            app.internals.connector.override(dsn=dsn)
            command(app, **arguments)

    return run


def app_location() -> str | None:
    return click.get_current_context().params["location"]  # type: ignore[no-any-return]


def require_extra(extra: str, feature: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise QueuetyError(f"{feature} needs the `{extra}` extra; install queuety-pg[{extra}]")
