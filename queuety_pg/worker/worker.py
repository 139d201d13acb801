"""One worker process's claim loop: report what has finished, claim what there is room for.

It runs on an event loop of its own, which no handler can block.
"""

import asyncio
import math
import os
import socket
import time
from contextlib import suppress

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.attempt import Attempt
from queuety_pg.calls import Call, array
from queuety_pg.errors import ClaimLost, DatabaseUnavailable, WorkerLost
from queuety_pg.logs import logger
from queuety_pg.payloads import to_json
from queuety_pg.transaction import TransactionPools
from queuety_pg.worker.board import STAGE, WORKER_ID, Board, Stage
from queuety_pg.worker.courier import Courier
from queuety_pg.worker.departure import LAST_CALL, Departure
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.ledger import Ledger
from queuety_pg.worker.link import Link
from queuety_pg.worker.listener import Listener
from queuety_pg.worker.look_ahead import MOST_PER_CLAIM, LookAhead
from queuety_pg.worker.options import WorkerOptions
from queuety_pg.worker.outbox import Outbox, Reply, log_failure
from queuety_pg.worker.quarantine import Quarantine
from queuety_pg.worker.watchdog import Watchdog

_GLANCE = 0.01  # how often to look while jobs wait in this process
_DEAF_POLL_INTERVAL = 1.0


class Worker:
    def __init__(
        self, app: Queuety, options: WorkerOptions, board: Board, loop: asyncio.AbstractEventLoop
    ) -> None:
        """`loop` is the one for async handlers, not the one that this runs on."""
        self.app = app
        self.transaction_pools = TransactionPools(app._settings.dsn, options.concurrency)
        self._settings = settings = app._settings
        self._options = options
        self._board = board
        self._own_loop = asyncio.get_running_loop()
        self._link = Link(settings.dsn, "worker")
        self._listener = Listener(settings, self._link, self._on_notification, self._catch_up)
        self._executor = Executor(
            app._worker_handlers(), board, settings.max_execution_time, loop, self._wake_from_afar
        )
        self._watchdog = Watchdog(self._executor, self._on_overdue, self._on_stuck)
        self._look_ahead = LookAhead()
        self._quarantine = Quarantine(options.concurrency)
        self._ledger = Ledger()
        self._courier = Courier(settings.dsn, self._ledger, self._claim_now)
        self._alarm = asyncio.Event()
        self._departure = Departure(options, self._executor, self._alarm.set)
        self.drain = self._departure.drain

        self.id = 0
        self._held, self._outbox = self._ledger.held, self._ledger.outbox
        self._cursor: str | None = None
        self._is_blocked = self._was_out_of_touch = self._is_wake_on_its_way = False
        self._claim_at = 0.0
        self._reconcile_at = math.inf

    async def run(self) -> None:
        """Works until it has drained, or has given up on the jobs that it still holds."""
        parts = [
            self._serve(),
            self._departure.run(self._held, lambda: self._watchdog.hopeless),
            self._watchdog.run(),
            self._listener.run(),
            self._courier.run(),
        ]
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except WorkerLost as error:
            logger.error("%s; stopping its jobs", error)
            self._board.header[STAGE] = Stage.LEAVING
        finally:
            self._executor.stop(self._held, ClaimLost("the worker has stopped"))
            self._executor.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=LAST_CALL)
            await self._link.close()

    def _registration(self) -> Call[int]:
        settings = self._settings
        parameters = [
            f"{socket.gethostname()}:{os.getpid()}",
            self._options.queues,
            list(self._executor.handlers),
            self._options.concurrency,
            settings.stale_timeout,
            to_json(settings.retry_backoff),
        ]
        expression = "queuety.register_worker(%s, %s, %s, %s, make_interval(secs => %s), %s)"
        return Call(expression, parameters)

    async def _serve(self) -> None:
        self._board.header[WORKER_ID] = self.id = await self._link.insist(self._registration())
        self._board.header[STAGE] = Stage.SERVING
        while self._has_work():
            self._alarm.clear()
            now = time.monotonic()
            self._collect(now)
            slots, look_ahead = self._room(now)
            try:
                if now >= self._reconcile_at:
                    await self._reconcile()
                elif self._is_well_stocked(now):
                    await self._sleep(now + _GLANCE)
                elif self._outbox or (slots + look_ahead and now >= self._claim_at):
                    await self._exchange(slots, look_ahead)
                elif self._has_work():
                    await self._sleep(self._next_duty(now, has_room=slots + look_ahead > 0))
            except DatabaseUnavailable as error:
                self._catch_up()
                await asyncio.sleep(self._link.note_failure(error))

    def _has_work(self) -> bool:
        return not self._departure.has_begun or bool(self._held)

    def _collect(self, now: float) -> None:
        """Gathers what there is to report, and starts suspects in their turn."""
        finished = self._executor.take_finished()
        self._ledger.gather(finished, now)
        self._courier.relieve()
        if finished:
            self._look_ahead.note_finished(finished, now)
            self._departure.check_memory()
            for observe in self.app._finish_observers:
                observe(finished)

        is_hurried = self._departure.is_hurried
        with suppress(IndexError):
            if is_hurried or self._look_ahead.has_waited_too_long(self._executor.waiting[0], now):
                self._look_ahead.reset()
                self._hand_back(self._executor.take_waiting())
        if is_hurried:
            self._hand_back(self._quarantine.empty())
        self._executor.submit(self._quarantine.let_out(self._held, now))

    def _hand_back(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.hook_error is None or self._departure.is_hurried:
                self._outbox.release(attempt)
            else:  # a hook stays, since only this process has its exception
                self._executor.submit([attempt])

    def _room(self, now: float) -> tuple[int, int]:
        """How many jobs could start at once, and how many more to claim ahead."""
        if self._departure.has_begun or self._quarantine.forbids_claims:
            return 0, 0
        free = self._options.concurrency - self._ledger.unfinished
        ahead = 0 if self._quarantine.is_waiting else self._look_ahead.size(now)
        slots = max(0, free)
        total = int(min(max(slots, min(free + ahead, MOST_PER_CLAIM)), self._departure.jobs_left))
        return min(slots, total), max(0, total - slots)

    def _is_well_stocked(self, now: float) -> bool:
        """Whether so many jobs are waiting that reports had better gather for a moment."""
        return (
            len(self._executor.waiting)
            > self._look_ahead.size(now) / 2
            > len(self._outbox.completed)
        )

    def _next_duty(self, now: float, has_room: bool) -> float:
        is_any_waiting = self._executor.waiting or self._quarantine.is_waiting
        return min(
            self._reconcile_at,
            self._claim_at if has_room else math.inf,
            self._ledger.next_gathering(),
            now + _GLANCE if is_any_waiting else math.inf,
        )

    async def _sleep(self, until: float) -> None:
        timer = self._own_loop.call_later(min(until - time.monotonic(), 60), self._alarm.set)
        await self._alarm.wait()
        timer.cancel()

    async def _exchange(self, slots: int, look_ahead: int) -> None:
        sent, began = self._outbox.take(), time.monotonic()
        is_last_word = not self._ledger.with_courier  # its completions may yet release jobs
        # A notification during the call sets it to 0. One about room counts too, until we know.
        self._claim_at, self._is_blocked = math.inf, True
        try:
            reply = await self._link.run(sent.exchange(self.id, slots, look_ahead, self._cursor))
        except DatabaseUnavailable:
            self._outbox.extend(sent)
            raise
        now = time.monotonic()
        self._look_ahead.note_round_trip(now - began)

        self._ledger.settle(sent, reply.deferred, now)
        if reply.jobs:
            self._accept(reply, sent, now)

        self._cursor = bytes(reply.cursor).decode()
        self._is_blocked = reply.blocked
        wait = math.inf if reply.wait is None else reply.wait
        self._claim_at = min(self._claim_at, now + min(wait, self._poll_interval()))
        is_flushed = reply.exhausted and is_last_word and not self._held
        if self._options.mode == "once" or (self._options.mode == "flush" and is_flushed):
            self.drain()

    def _accept(self, reply: Reply, sent: Outbox, now: float) -> None:
        attempts, claim = reply.jobs, reply.claim or 0
        for attempt in attempts:
            attempt.claim, attempt.host, attempt.claimed_at = claim, self, now
        sent.pass_errors_to(attempts)
        self._held.update(attempts)
        self._reconcile_at = min(self._reconcile_at, now + self._poll_interval())

        if suspects := [attempt for attempt in attempts if attempt.losses]:
            attempts = [attempt for attempt in attempts if not attempt.losses]
            self._hand_back(self._quarantine.admit(suspects))
        self._executor.submit(attempts)
        self._departure.count_claimed(len(reply.jobs))

    async def _reconcile(self) -> None:
        """Hands back claims whose reply was lost, and stops jobs that were cancelled."""
        self._reconcile_at = math.inf
        held_ids = array([attempt.id for attempt in self._held])
        cancelled = set(
            await self._link.run(Call[list[int]]("queuety.reconcile(%s, %s)", [self.id, held_ids]))
        )
        self._executor.stop(
            [attempt for attempt in self._held if attempt.id in cancelled],
            ClaimLost("the job was cancelled"),
        )
        # A call that was lost may yet reach the database, so look once more after an outage.
        if self._held or self._was_out_of_touch:
            self._reconcile_at = min(self._reconcile_at, time.monotonic() + self._poll_interval())
        self._was_out_of_touch = False

    def _poll_interval(self) -> float:
        usual = self._settings.poll_interval
        return usual if self._listener.is_listening else min(usual, _DEAF_POLL_INTERVAL)

    def _claim_now(self) -> None:
        self._claim_at = 0
        self._alarm.set()

    def _catch_up(self) -> None:
        self._claim_at = self._reconcile_at = 0
        self._was_out_of_touch = True
        self._alarm.set()

    def _on_notification(self, channel: str, payload: str) -> None:
        queues = self._options.queues
        if channel == "queuety_cancel" and payload == str(self.id):
            self._reconcile_at = 0
        elif (channel == "queuety_room" and self._is_blocked) or (
            channel == "queuety_jobs" and (queues is None or payload in ("", *queues))
        ):
            self._claim_at = 0
        else:
            return
        self._alarm.set()

    def _on_overdue(self, attempt: Attempt) -> None:
        log_failure(attempt)
        self._outbox.note(attempt, outcome="overdue", error=attempt.failure)
        self._alarm.set()

    def _on_stuck(self, attempt: Attempt) -> None:
        logger.error("job %d (%s) was told to stop and has not", attempt.id, attempt.handler)
        if self._options.is_supervised:
            grace = self._settings.shutdown_grace
            self._departure.make_way(f"job {attempt.id} will not stop", grace)

    # The rest is called from handlers' threads.

    def _wake_from_afar(self) -> None:
        if not self._is_wake_on_its_way:
            self._is_wake_on_its_way = True
            with suppress(RuntimeError):  # the worker has ended
                self._own_loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._is_wake_on_its_way = False
        self._alarm.set()

    def report_progress(self, attempt: Attempt, value: msgspec.Raw) -> None:
        is_news = not self._ledger.progress
        self._ledger.progress[attempt] = value
        if is_news:
            self._wake_from_afar()

    def move_deadline(self, attempt: Attempt) -> None:
        for slot, running in self._executor.running():
            if running is attempt:
                self._board.deadlines[slot.index] = attempt.deadline
