"""What a shutdown does to jobs that are ending."""

import asyncio
import threading
from contextlib import closing

from queuety_pg import ClaimLost
from queuety_pg.running.handler import Handler
from queuety_pg.running.protocol import outcome_of
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.shared_state import SharedState
from tests.support.waiting import PATIENCE, until
from tests.unit.attempts import attempt


def test_a_job_that_has_returned_when_the_grace_ends_is_completed():
    is_being_stored, may_go_on = threading.Event(), threading.Event()

    class SlowToStore:
        def __repr__(self):
            is_being_stored.set()
            may_go_on.wait(PATIENCE)
            return "slow"

    handlers = {
        "quick": Handler("quick", lambda payload: None),
        "slow": Handler("slow", lambda payload: SlowToStore()),
    }
    attempts = [attempt(handler="quick"), attempt(handler="slow"), attempt(handler="quick")]
    with closing(asyncio.new_event_loop()) as loop:
        executor = Executor(handlers, SharedState(1), PATIENCE, loop, lambda: None)
        executor.submit(attempts)
        assert is_being_stored.wait(PATIENCE)
        executor.stop(attempts, ClaimLost("the worker is shutting down"))
        may_go_on.set()
        until(lambda: len(executor.finished) == 3)
        executor.close()
    assert [outcome_of(each) for each in attempts] == ["completed", "completed", "released"]
