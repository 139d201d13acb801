"""The `queuety-pg` command."""

from queuety_pg.cli import install, work  # noqa: F401  Importing a module adds its commands.
from queuety_pg.cli.base import main

__all__ = ["main"]
