"""The handlers of jobs that users lock or pause. Such a job may wait while a worker is idle."""

import time

from queuety_pg import Bury
from tests.chaos.handlers import handler


@handler()
def held(payload, attempt):
    time.sleep(payload.get("seconds", 0))


@handler()
def held_and_limited(payload, attempt):
    pass


@handler()
def held_until_retried(payload, attempt):
    if attempt.number == 1:
        raise Bury("until a user retries it")
