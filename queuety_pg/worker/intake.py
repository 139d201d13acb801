"""The way from a claim to the executor, and back to the database for jobs that should not wait."""

import asyncio
import math
import time
from contextlib import suppress
from operator import attrgetter

from queuety_pg.running.attempt import Attempt
from queuety_pg.values.errors import ClaimLost
from queuety_pg.worker.crash_isolation import CrashIsolation
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.prefetch import MOST_PER_CLAIM, Prefetch
from queuety_pg.worker.reports import Reports
from queuety_pg.worker.shared_state import SUSPECTS
from queuety_pg.worker.shutdown import Shutdown
from queuety_pg.worker.spec import WorkerOptions

_id_of = attrgetter("id")
_ONE_SLOT_FOR = 0.002


class Intake:
    def __init__(
        self, options: WorkerOptions, executor: Executor, reports: Reports, shutdown: Shutdown
    ) -> None:
        self._options = options
        self._executor = executor
        self._reports = reports
        self._held = reports.held
        self._shutdown = shutdown
        self.prefetch = Prefetch()
        # With a single slot or a single claim, a suspect that runs here holds up nothing.
        has_others = options.concurrency > 1 and options.mode != "once" and not options.suspects_of
        self._isolation = CrashIsolation(options.concurrency, options.is_supervised and has_others)
        self._behind: dict[Attempt, Attempt] = {}  # each waits for an earlier attempt of its job
        self._other_slots: asyncio.TimerHandle | None = (
            None  # starts them, while one slot tries alone
        )

    @property
    def is_any_waiting(self) -> bool:
        return bool(self._executor.waiting or self._isolation.is_waiting or self._behind)

    def room(self, now: float) -> tuple[int, int]:
        """How many jobs could start at once, and how many more to claim ahead."""
        if (
            self._shutdown.has_begun
            or self._options.suspects_of
            or self._isolation.forbids_claims(now)
            or self._executor.is_backed_up()
        ):
            return 0, 0
        free = self._options.concurrency - self._reports.unfinished + len(self._isolation.set_aside)
        may_prefetch = not (self._isolation.is_waiting or self._options.is_debugging)
        ahead = self.prefetch.size(now) if may_prefetch else 0
        slots = max(0, free)
        total = int(min(max(slots, min(free + ahead, MOST_PER_CLAIM)), self._shutdown.jobs_left))
        return min(slots, total), max(0, total - slots)

    def keep_promise(self, attempts: list[Attempt], slots: int, start_by: float) -> None:
        """Keeps the jobs of a claim that have no free slot from starting after that time."""
        for attempt in attempts[slots:]:
            if attempt.hook_error is None:
                attempt.start_by = start_by

    def accept(self, attempts: list[Attempt], now: float) -> None:
        self.prefetch.note_claimed(attempts)
        # After a failover, the database may not know that we are running one of these already.
        if not set(map(_id_of, attempts)).isdisjoint(map(_id_of, self._held)):
            earlier = {held.id: held for held in self._held}
            self._behind |= {a: earlier[a.id] for a in attempts if a.id in earlier}
            self.stop(set(self._behind.values()), "the job was claimed anew")
        self._held.update(attempts)

        set_aside_before = self._isolation.for_other_process
        self._admit(
            [a for a in attempts if a not in self._behind] if self._behind else attempts, now
        )
        set_aside = self._isolation.for_other_process - set_aside_before
        self._shutdown.count_claimed(len(attempts) - set_aside)

    def _admit(self, attempts: list[Attempt], now: float) -> None:
        if suspects := [attempt for attempt in attempts if attempt.crashes]:
            # A suspect may go to another process, which would not know of our promise.
            self._release([attempt for attempt in suspects if attempt.start_by < math.inf])
            suspects = [attempt for attempt in suspects if attempt.start_by == math.inf]
            self._release(self._isolation.admit(suspects, now))
            attempts = [attempt for attempt in attempts if not attempt.crashes]
        if 1 < len(attempts) == len(self._held) and self.prefetch.suits_one_slot(len(attempts)):
            self._executor.submit(attempts, slots_to_spare=self._options.concurrency - 1)
            self._other_slots = self._other_slots or asyncio.get_running_loop().call_later(
                _ONE_SLOT_FOR, self._use_every_slot
            )
        else:
            self._executor.submit(attempts)

    def _use_every_slot(self) -> None:
        if self._other_slots:
            self._other_slots.cancel()
            self._other_slots = None
        self._executor.submit([])

    def stop(self, attempts: set[Attempt], why: str) -> None:
        self._release(self._isolation.take_waiting(attempts))
        self._executor.stop(attempts, ClaimLost(why))

    def move_on(self, now: float) -> None:
        """Starts the jobs whose turn has come, and releases those that should not wait here."""
        if any(attempt.started_at > attempt.start_by for attempt, _ in self._reports.ready.ended):
            self.prefetch.note_broken_promise(now)
        if unblocked := [a for a, earlier in self._behind.items() if earlier not in self._held]:
            self._behind = {a: e for a, e in self._behind.items() if a not in unblocked}
            self._admit(unblocked, now)

        has_deadline = self._shutdown.has_deadline
        with suppress(IndexError):
            if has_deadline or self.prefetch.has_waited_too_long(self._executor.waiting[0], now):
                self.prefetch.reset()
                self._release(self._executor.take_waiting())
        if has_deadline:
            self._release(self._isolation.take_waiting())
        elif self._shutdown.has_begun and self._isolation.for_other_process:
            self._release(self._isolation.take_waiting(set(self._isolation.set_aside)))
        if suspects := self._isolation.take_next(self._held, now):
            self._executor.submit(suspects)
        if not (self._other_slots and self._executor.waiting):
            self._use_every_slot()
        self._executor.shared.header[SUSPECTS] = self._isolation.for_other_process

    def _release(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.start_by < math.inf:
                self.prefetch.note_broken_promise(time.monotonic())
            if attempt.hook_error is None or self._shutdown.has_deadline:
                self._reports.ready.add_released(attempt)
            else:  # a hook stays, since only this process has its exception
                self._executor.submit([attempt])
