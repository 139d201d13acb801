"""Commands for the schema's owner."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.base import app_location, main, with_app
from queuety_pg.cli.output import say
from queuety_pg.database import queries, schema


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{record.levelname.capitalize()}: {record.getMessage()}", err=True)


@contextmanager
def _warnings_on_terminal() -> Iterator[None]:
    """Shows each warning once, however the app that --app names has set up logging."""
    logger = logging.getLogger("queuety_pg")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_Terminal()], False
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


@main.command()
@click.option(
    "--sql", "prints_script", is_flag=True, help="Print the script instead of running it."
)
@click.option("--api-schema", metavar="NAME", help="Where the public functions go.")
@click.option("--prune", is_flag=True, help="Remove schedules that the code no longer declares.")
@with_app
def migrate(app: Queuety, prints_script: bool, api_schema: str | None, prune: bool) -> None:
    """Install, upgrade or repair the schema. With --app, publish its handlers' settings."""
    if prune and (prints_script or app_location() is None):
        raise click.UsageError("--prune needs --app, and cannot go with --sql")
    if prints_script:
        click.echo(schema.install_script(api_schema), nl=False)
        return
    with _warnings_on_terminal():
        app.migrate(api_schema)
    installed = app.internals.connector.run(queries.schema_version())
    click.echo(f"The schema is at version {installed['version']}.")
    if prune:
        _prune_schedules(app)


def _prune_schedules(app: Queuety) -> None:
    settings = app.internals.connector.settings
    publication = app.internals.registry.publication(settings.retention_days)
    pruned = publication.publish(settings.dsn, prunes=True)
    for name in pruned["removed"]:
        say(f"Schedule {name} is removed.")
    for name in pruned["kept"]:
        say(f"Schedule {name} stays, because a live worker declares it.")


@main.command()
@click.argument("role")
@click.option(
    "--as", "kind", required=True, type=click.Choice(["dispatcher", "worker", "operator", "reader"])
)
@with_app
def grant(app: Queuety, role: str, kind: str) -> None:
    """Give an existing role what it needs for one kind of use."""
    with _warnings_on_terminal():
        app.internals.connector.run(queries.grant_role(role, kind))
    say(f"{role} has the rights of: {kind}.")


@main.command()
@click.argument("role")
@with_app
def revoke(app: Queuety, role: str) -> None:
    """Take back all of a role's rights, whether `grant` gave them or not."""
    with _warnings_on_terminal():
        app.internals.connector.run(queries.revoke_role(role))
    say(f"{role} has no grants left.")
