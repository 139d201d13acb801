"""A wait without an outcome. It stays parked while other branches go on, and then unwinds."""

import asyncio
import time
from collections.abc import Iterator
from typing import NoReturn

from queuety_pg.running.attempt import Branch, running_attempt
from queuety_pg.running.steps.branches import busy_among, outermost_call, roots_for
from queuety_pg.running.steps.turn import Turn
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.steps import MAX_WAITS, Suspended

# How long a branch may be busy between steps. The one that waits may block it, or it may not end.
_PATIENCE = 5.0
_BEFORE_DEADLINE = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


def park(turn: Turn) -> NoReturn:
    try:
        _enter(turn)
        for pause in _pauses(turn):
            time.sleep(pause)
        _unwind(turn)
    finally:
        turn.journal.parked.pop(turn.name, None)


async def apark(turn: Turn) -> NoReturn:
    """If it is cancelled before the handler unwinds, the job does not wait for it."""
    try:
        _enter(turn)
        async with turn.journal.lock("watch"):  # one looks out for all
            for pause in _pauses(turn):
                await asyncio.sleep(pause)
        _unwind(turn)
    finally:
        turn.journal.parked.pop(turn.name, None)
        if isinstance(turn.branch, asyncio.Task) and (turn.journal.waits or turn.journal.has_ended):
            # Or asyncio would log the exception of a task that nobody awaits any more.
            turn.branch.add_done_callback(lambda task: task.cancelled() or task.exception())


def _enter(turn: Turn) -> None:
    journal = turn.journal
    if max(len(journal.parked), len(journal.waits)) >= MAX_WAITS:
        raise InvalidInput(
            f"a job can have at most {MAX_WAITS:,} waits at once, and {turn.name!r} is one more;"
            " wait in rounds, or give one run() a list of jobs"
        )
    journal.parked[turn.name] = turn.branch
    turn.stop_running()


def _pauses(turn: Turn) -> Iterator[float]:
    """Until no step runs, and no branch is on its way to one."""
    attempt, journal = turn.attempt, turn.journal
    pause, was_quiet = _FIRST_PAUSE, False
    while not journal.waits:
        turn.check()
        if journal.running:
            was_quiet = False
        else:
            branches = {*journal.branches, *roots_for(attempt, turn.branch)}
            if branches == {turn.branch}:
                return
            busy = busy_among(branches, set(journal.parked.copy().values()))
            if was_quiet and not busy:  # twice, since one that ended may be about to wake another
                return
            was_quiet = not busy
            give_up_at = min(journal.active_at + _PATIENCE, attempt.deadline - _BEFORE_DEADLINE)
            if time.monotonic() > give_up_at:
                _cancel([each for each in busy if each is not attempt.host.main_branch(attempt)])
                return
        yield _FIRST_PAUSE if was_quiet else pause
        pause = min(2 * pause, _LONGEST_PAUSE)


def _cancel(branches: list[Branch]) -> None:
    """Or each resumption would leave behind another task that never ends."""
    for task in branches:
        if isinstance(task, asyncio.Task):
            task.get_loop().call_soon_threadsafe(task.cancel)


def _unwind(turn: Turn) -> NoReturn:
    journal = turn.journal
    if turn.name not in journal.waits:
        journal.waits.update(journal.parked.copy())
    if not isinstance(turn.branch, asyncio.Task) and running_attempt.get(None) is None:
        journal.unwound.add(outermost_call())
    raise Suspended(f"the job waits at {turn.name!r}, and its handler will run again")
