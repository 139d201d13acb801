"""The `queuety-pg` command."""

# Importing a module adds its commands.
from queuety_pg.cli import (  # noqa: F401
    admin,
    dashboard,
    demo,
    dispatch,
    doctor,
    install,
    jobs,
    local,
    metrics,
    schedule,
    status,
    steps,
    work,
)
from queuety_pg.cli.base import main

__all__ = ["main"]
