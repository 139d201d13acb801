"""The features that a run uses. Importing a module registers its handlers and its jobs."""

from tests.chaos.features import (
    basics,
    expiry,
    flow,
    held,
    limits,
    order,
    repairs,
    results,
    run_time_limits,
    steps,
    timeouts,
)

__all__ = [
    "basics",
    "expiry",
    "flow",
    "held",
    "limits",
    "order",
    "repairs",
    "results",
    "run_time_limits",
    "steps",
    "timeouts",
]
