"""What an attempt that did not complete left running. Its report waits until that has ended."""

import asyncio
import os
import time
from concurrent.futures import Future
from typing import Any

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.execute import PUT_BACK
from queuety_pg.worker import programs
from queuety_pg.worker.ownership import Owner
from queuety_pg.worker.process_ids import ProcessIds

CHECK_INTERVAL = 0.05
_WAIT_FOR_UNOWNED = 2.0
_START_TIME_ERROR = 1.0  # a program's start is reckoned from the time of boot, in whole seconds

_process_ids = ProcessIds()


def must_clean_up(attempt: Attempt) -> bool:
    """A snooze or a wait is the handler's own choice, and may be how it waits for a program."""
    is_fine = attempt.error is None or isinstance(attempt.error, PUT_BACK)
    if attempt.stop_reason is None and is_fine:
        return False
    return not attempt.is_committed


def has_started_nothing(attempt: Attempt, is_supervised: bool) -> bool:
    """A quick answer for the usual failure. False means that it may have started something."""
    return attempt.owner is None and not (
        is_supervised and _process_ids.may_have_started_since(attempt.started_at)
    )


class Leftovers:
    """What cannot be killed is waited for, and the attempt's time limit goes on applying.

    Past that limit it counts as a handler that will not stop, and its process is replaced.
    """

    def __init__(self, attempt: Attempt, owner: Owner, is_supervised: bool) -> None:
        self._attempt = attempt
        self._owner = owner
        # Running out of time would turn a burial into a failure, which is retried.
        self._may_wait = attempt.stop_reason is not None or not attempt.gives_up_on(attempt.error)
        # Without a supervisor, unowned programs are those of the server that we run in.
        self._is_supervised = is_supervised
        self._calls: set[Future[Any]] | None = None
        for task in set(owner.tasks):
            task.get_loop().call_soon_threadsafe(_cancel_once, task)

    def have_ended(self) -> bool:
        """Kills the attempt's programs each time, as a call that still runs may start more."""
        is_code_running = self._may_wait and self._is_code_running()
        if self._owner.kill_programs() or is_code_running:
            return False
        if not (self._may_wait and self._is_supervised and self._may_own_another_program()):
            return True
        attempt, deadline = self._attempt, time.monotonic() + _WAIT_FOR_UNOWNED
        if attempt.stop_reason is None and deadline < attempt.deadline:
            attempt.host.move_deadline(attempt, deadline)
        return False

    def _is_code_running(self) -> bool:
        if self._owner.tasks:
            return True
        if self._calls is None:  # later ones come from tasks that live on, and may never cease
            self._calls = set(self._owner.calls)
        return not all(call.done() for call in self._calls)

    def _may_own_another_program(self) -> bool:
        if not _process_ids.may_have_started_since(self._attempt.started_at):
            return False
        age = time.monotonic() - self._attempt.started_at
        return any(
            owner == programs.UNKNOWN
            and program.create_time() > time.time() - age - _START_TIME_ERROR
            for program, owner in programs.programs_of(os.getpid()).items()
        )


def _cancel_once(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():  # a second time would cut its clean-up short
        task.cancel()
