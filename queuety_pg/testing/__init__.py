"""For the tests of code that dispatches jobs."""

from queuety_pg.testing.draining import adrain, drain
from queuety_pg.testing.faking import Fake, PushedCallback, PushedJob, fake
from queuety_pg.testing.rolling_back import arolled_back, rolled_back

__all__ = [
    "Fake",
    "PushedCallback",
    "PushedJob",
    "adrain",
    "arolled_back",
    "drain",
    "fake",
    "rolled_back",
]
