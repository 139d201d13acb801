"""Warnings about the caller's code."""

import inspect
import warnings


def warn(message: str) -> None:
    """Gives a RuntimeWarning that points at the nearest line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("queuety_pg."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
