"""A wait without an outcome. It stays parked while other branches go on, and then unwinds."""

import asyncio
import time
from typing import NoReturn

from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.steps.branches import outermost_call, roots_of, survey
from queuety_pg.running.steps.journal import BEFORE_DEADLINE
from queuety_pg.running.steps.turn import Turn
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.steps import MAX_WAITS, Suspended

# How long a branch may be busy between steps. The one that waits may block it, or it may not end.
PATIENCE = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.001, 0.02


def park(turn: Turn) -> None:
    """Unwinds the handler at once if it has no other branch."""
    journal = turn.journal
    if max(len(journal.parked), len(journal.waits)) >= MAX_WAITS:
        raise InvalidInput(
            f"a job can have at most {MAX_WAITS:,} waits at once, and {turn.name!r} is one more;"
            " wait in rounds, or give one run() a list of jobs"
        )
    journal.parked[turn.name] = journal.running.pop(turn.name)
    is_alone = len(journal.branches) == 1 and roots_of(turn.attempt) == {turn.branch}
    if is_alone and not journal.calls:
        _unwind(turn)


def block(turn: Turn) -> NoReturn:
    """Holds a parked thread until no step runs, and no branch is on its way to one."""
    attempt, journal = turn.attempt, turn.journal
    pause, was_quiet = FIRST_PAUSE, False
    while not journal.waits:
        turn.check(is_starting=True)
        if journal.running or journal.calls:
            was_quiet = False
        else:
            branches = survey(roots_of(attempt), {*journal.parked.copy().values()})
            busy = {branch for branch, is_busy in branches.items() if is_busy}
            # Twice, since one that ended may be about to wake another.
            if gives_up_on_branches(attempt) if busy else was_quiet:
                for task in busy - {attempt.host.main_branch(attempt)}:
                    if isinstance(task, asyncio.Task):  # or it might never end
                        task.get_loop().call_soon_threadsafe(task.cancel)
                break
            was_quiet = not busy
        time.sleep(FIRST_PAUSE if was_quiet else pause)
        pause = min(2 * pause, LONGEST_PAUSE)
    if running_attempt.get(None) is None:
        journal.unwound.add(outermost_call())
    _unwind(turn)


def gives_up_on_branches(attempt: Attempt) -> bool:
    """Whether the job is to be suspended although a branch is busy. If so, it warns."""
    if time.monotonic() < min(
        attempt.steps.active_at + PATIENCE, attempt.deadline - BEFORE_DEADLINE
    ):
        return False
    logger.warning(
        "job %s (%s) is suspended at %r while a branch is still busy outside any step. That branch"
        " gets no further until the job wakes; put slow work in a step, or wait after it",
        *(attempt.id, attempt.handler, min(attempt.steps.parked.copy())),
        extra=attempt.as_extra(),
    )
    return True


def _unwind(turn: Turn) -> NoReturn:
    if turn.name not in turn.journal.waits:
        turn.journal.waits.update(turn.journal.parked.copy())
    raise Suspended(f"the job waits at {turn.name!r}, and its handler will run again")
