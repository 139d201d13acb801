"""For the tests of code that dispatches jobs."""

from queuety_pg.testing.draining import adrain, drain
from queuety_pg.testing.faking import Fake, PushedCallback, PushedJob, fake

__all__ = ["Fake", "PushedCallback", "PushedJob", "adrain", "drain", "fake"]
