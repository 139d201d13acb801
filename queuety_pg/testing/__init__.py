"""For the tests of code that dispatches jobs."""

from queuety_pg.testing.draining import adrain, drain
from queuety_pg.testing.faking import Fake, PushedJob, fake

__all__ = ["Fake", "PushedJob", "adrain", "drain", "fake"]
