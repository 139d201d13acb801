"""What an attempt that did not complete left running. Its report waits until that has ended."""

import os
import time

from queuety_pg.running.attempt import Attempt
from queuety_pg.values.outcomes import Bury, Snooze
from queuety_pg.worker import programs
from queuety_pg.worker.ownership import Owner

CHECK_INTERVAL = 0.05
_WAIT_FOR_UNOWNED = 2.0
_START_TIME_ERROR = 1.0  # a program's start is reckoned from the time of boot, in whole seconds


def must_clean_up(attempt: Attempt) -> bool:
    """A snooze is the handler's own choice, and may be its way of waiting for a program."""
    if attempt.is_committed:
        return False
    is_failed = attempt.error is not None and not isinstance(attempt.error, Snooze)
    return is_failed or attempt.stop_reason is not None


class Leftovers:
    """What cannot be killed is waited for, and the attempt's time limit goes on applying.

    Past that limit it counts as a handler that will not stop, and its process is replaced.
    """

    def __init__(self, attempt: Attempt, owner: Owner, is_supervised: bool) -> None:
        self._attempt = attempt
        self._owner = owner
        # Running out of time would turn Bury into a failure, which is retried.
        may_wait = attempt.stop_reason is not None or not isinstance(attempt.error, Bury)
        # Later calls come from tasks that live on, such as a library's, and may never cease.
        self._calls = set(owner.calls or ()) if may_wait else set()
        # Without a supervisor, unowned programs are those of the server that we run in.
        self._heeds_unowned = is_supervised and may_wait

    def have_ended(self) -> bool:
        """Kills the attempt's programs each time, as a call that still runs may start more."""
        are_calls_done = all(call.done() for call in self._calls)
        if self._owner.kill_programs() or not are_calls_done:
            return False
        if not (self._heeds_unowned and self._may_own_another_program()):
            return True
        attempt, deadline = self._attempt, time.monotonic() + _WAIT_FOR_UNOWNED
        if attempt.stop_reason is None and deadline < attempt.deadline:
            attempt.host.move_deadline(attempt, deadline)
        return False

    def _may_own_another_program(self) -> bool:
        age = time.monotonic() - self._attempt.started_at
        return any(
            owner == programs.UNKNOWN
            and program.create_time() > time.time() - age - _START_TIME_ERROR
            for program, owner in programs.programs_of(os.getpid()).items()
        )
