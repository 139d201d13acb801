"""Everything that queuety-pg raises, and what a handler raises to steer its job."""


class QueuetyError(Exception):
    """The base of every error from queuety-pg."""
