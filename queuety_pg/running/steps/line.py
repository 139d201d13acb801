"""The order in which an attempt's tasks get their outcomes, which a replay has to repeat.

Stored outcomes go first, as they were stored. New steps follow. Open waits then ask the database
one at a time, earliest first, so that the loser of a race is cancelled before it can take a signal.
When only parked waits are left, the handler is cancelled. A single branch never stands in line.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import NamedTuple

from queuety_pg.running.attempt import Attempt, Branch
from queuety_pg.running.steps import parking
from queuety_pg.running.steps.branches import cancel_with_awaiters, roots_of, survey
from queuety_pg.running.steps.journal import BEFORE_DEADLINE, Journal
from queuety_pg.running.steps.turn import Turn

_STORED, _NEW_STEP, _OPEN_WAIT, _PARKED = range(4)
_ASK_AGAIN_AFTER = 1.0
_ROUNDS = 10  # of the event loop, for an outcome to pass up through a few gather() or wait()
_arrivals = itertools.count()


class _Place(NamedTuple):
    stage: int
    key: float  # a stored outcome's rank, an open wait's end, or when a parked one asks again
    arrival: int
    turn: Turn
    bell: asyncio.Future[None]


class Line:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._places: list[_Place] = []  # a heap
        self._usher: asyncio.Task[None] | None = None
        self._has_news = asyncio.Event()
        self._patience = parking.PATIENCE
        self._was_quiet = False
        self.floor = asyncio.Lock()  # see `alone`
        self.storing = 0  # plain steps that have passed the floor. They may share a commit.

    @asynccontextmanager
    async def alone(self, patience: float | None = None) -> AsyncIterator[None]:
        """No other task gets an outcome meanwhile, so they come in the order of their commits."""
        has_floor = False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience) if patience else nullcontext():
                    has_floor = await self.floor.acquire()
                    while self.storing:
                        await asyncio.sleep(parking.FIRST_PAUSE)
            if len(self._journal.branches) > 1:
                await _let_tasks_react()  # the last outcome may get this one cancelled
            yield
        finally:
            if has_floor:
                self.floor.release()

    async def join(self, turn: Turn) -> None:
        """Returns when the turn may go on."""
        journal, attempt, now = self._journal, turn.attempt, time.monotonic()
        if turn.name in journal.parked:
            stage, key = _PARKED, now + _ASK_AGAIN_AFTER
        elif (rank := journal.ranks.get(turn.name)) is not None:
            stage, key = _STORED, rank
        elif turn.kind in ("step", "transaction"):
            stage, key = _NEW_STEP, 0
        else:
            stage, key = _OPEN_WAIT, (turn.stored and turn.stored.ends_at) or math.inf
        is_next = self._is_next(stage, key)
        if stage == _NEW_STEP and is_next:
            return
        if stage != _PARKED and turn.branch is attempt.host.main_branch(attempt):
            if not is_next:
                await asyncio.sleep(0)  # tasks that it has just created get to their steps
            if is_next or len(journal.branches) == 1:
                return
        bell = asyncio.get_running_loop().create_future()
        heapq.heappush(self._places, _Place(stage, key, next(_arrivals), turn, bell))
        journal.running.pop(turn.name, None)
        self._has_news.set()
        if self._usher is None or self._usher.done():
            self._usher = asyncio.create_task(self._serve(attempt))
        await bell
        journal.parked.pop(turn.name, None)
        journal.running[turn.name] = turn.branch
        turn.check(is_starting=True)

    def _is_next(self, stage: int, key: float) -> bool:
        return key <= self._journal.replayed if stage == _STORED else not self._journal.is_replaying

    async def _serve(self, attempt: Attempt) -> None:
        journal, pause = self._journal, parking.FIRST_PAUSE
        while await self._settle():
            if journal.waits or journal.has_ended:
                await self._cancel(attempt)
            elif self._advance(attempt, self._places[0]):
                pause = parking.FIRST_PAUSE
            else:
                self._has_news.clear()
                timer = asyncio.get_running_loop().call_later(pause, self._has_news.set)
                await self._has_news.wait()
                timer.cancel()
                pause = min(2 * pause, parking.LONGEST_PAUSE)

    def _advance(self, attempt: Attempt, first: _Place) -> bool:
        """Returns False if there is nothing to do but wait."""
        journal, now = self._journal, time.monotonic()
        was_quiet, self._was_quiet = self._was_quiet, False
        if first.stage <= _NEW_STEP and self._is_next(first.stage, first.key):
            return self._let_go(first)
        if first.stage > _NEW_STEP and (journal.is_closing or attempt.is_committed):
            return False
        # For a while after an outcome, a busy branch may be about to take the next or to cancel.
        is_held = now < min(journal.given_at + self._patience, attempt.deadline - BEFORE_DEADLINE)
        may_suspend = first.stage == _PARKED and not (journal.running or journal.calls)
        is_quiet = (is_held or may_suspend) and not any(self._survey(attempt).values())
        if is_quiet and not was_quiet:  # twice, since one that ended may be about to wake another
            self._was_quiet = True
            return True
        if may_suspend and (is_quiet or parking.gives_up_on_branches(attempt)):
            journal.waits.update(journal.parked.copy())
            return True
        if is_held and not is_quiet:
            return False
        if first.stage == _STORED and not is_held:
            self._patience = 0  # a branch never rests, so this delay would come again and again
        if first.stage <= _NEW_STEP:  # what was stored before it is not coming, as after a deploy
            return self._let_go(first)
        if not journal.is_replaying:
            journal.given_at = 0.0
        elif journal.running:  # the replay may go on after that step
            return False
        return (first.stage == _OPEN_WAIT or first.key <= now) and self._let_go(first)

    def _let_go(self, first: _Place) -> bool:
        """With those that ended at the same moment, as steps do that share a commit."""

        def group(place: _Place) -> object:
            stored = place.turn.stored
            if place.stage == _STORED and stored and stored.order:
                return stored.order[0]
            return None if place.stage == _NEW_STEP else place.turn

        while self._places and group(self._places[0]) == group(first):
            if not (bell := heapq.heappop(self._places).bell).done():
                bell.set_result(None)
        return True

    async def _settle(self) -> bool:
        """Lets the last outcome take effect. Returns whether anyone is still in line."""
        await _let_tasks_react()
        while self.floor.locked():
            async with self.floor:
                pass
            await _let_tasks_react()
        while self._places and self._places[0].bell.done():  # its task was cancelled
            heapq.heappop(self._places)
        return bool(self._places)

    def _survey(self, attempt: Attempt) -> dict[Branch, bool]:
        journal = self._journal
        stopped = {place.turn.branch for place in self._places if not place.bell.done()}
        stopped.update(journal.running.copy().values(), journal.parked.copy().values())
        return survey(roots_of(attempt) - {self._usher}, stopped)

    async def _cancel(self, attempt: Attempt) -> None:
        """From the top, so that each task group can unwind its own tasks."""
        loop, branches, main = asyncio.get_running_loop(), set[Branch](), None
        if not self._journal.has_ended:
            branches, main = {*self._survey(attempt)}, attempt.host.main_branch(attempt)
            if isinstance(main, asyncio.Task):
                main.get_loop().call_soon_threadsafe(main.cancel)
                await _let_tasks_react()
        branches.update(place.turn.branch for place in self._places if not place.bell.done())
        tasks = {each for each in branches - {main} if isinstance(each, asyncio.Task)}
        cancel_with_awaiters({task for task in tasks if task.get_loop() is loop})
        for place in self._places:
            place.bell.cancel()


async def _let_tasks_react() -> None:
    for _ in range(_ROUNDS):
        await asyncio.sleep(0)


def line_of(turn: Turn) -> Line:
    lines, loop = turn.journal.lines, asyncio.get_running_loop()
    line: Line = lines.get(loop) or lines.setdefault(loop, Line(turn.journal))
    return line
