from itertools import count

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.failures import describe

_ids = count(1)


def attempt(**fields):
    """A claimed attempt, the first of three."""
    made = Attempt(**{"id": next(_ids), "handler": "h", "queue": "q", "max_attempts": 3} | fields)
    made.claim = made.claim or 7
    if (error := made.stop_reason or made.error) is not None:
        made.failure = describe(error)
    return made
