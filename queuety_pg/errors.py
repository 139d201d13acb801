"""The module that tracebacks name for our exceptions.

Failures are stored with their tracebacks, and Django imports an exception's class from the path
that it finds there. So that path stays the same wherever the classes are defined.
"""

from queuety_pg.values.errors import *  # noqa: F403
from queuety_pg.values.outcomes import *  # noqa: F403

for _value in list(globals().values()):
    if isinstance(_value, type) and issubclass(_value, Exception):
        _value.__module__ = __name__
