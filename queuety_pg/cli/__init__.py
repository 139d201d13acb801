"""The `queuety-pg` command."""

# Importing a module adds its commands.
from queuety_pg.cli import (  # noqa: F401
    admin,
    batches,
    dashboard,
    demo,
    dispatch,
    doctor,
    failures,
    inspecting,
    install,
    limits,
    listing,
    local,
    metrics,
    repairing,
    schedule,
    status,
    steps,
    work,
)
from queuety_pg.cli.base import main

__all__ = ["main"]
