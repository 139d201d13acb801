"""One worker process's main loop: report what has finished, and claim what there is room for.

It runs on an event loop of its own, which no handler can block.
"""

import asyncio
import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.pool import Pool
from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt, Branch, Host
from queuety_pg.running.failure_log import log_failure
from queuety_pg.running.protocol import Claim, ReportBatch
from queuety_pg.values.errors import ClaimLost, DatabaseUnavailable, WorkerLost
from queuety_pg.values.settings import connection_string
from queuety_pg.values.steps import Outcome
from queuety_pg.worker.connection import WorkerConnection
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.intake import Intake
from queuety_pg.worker.listener import Listener
from queuety_pg.worker.report_sender import ReportSender
from queuety_pg.worker.reports import Reports
from queuety_pg.worker.shared_state import STAGE, WORKER_ID, SharedState, Stage
from queuety_pg.worker.shutdown import FINAL_WAIT, Shutdown
from queuety_pg.worker.spec import WorkerSpec
from queuety_pg.worker.step_writer import StepWriter
from queuety_pg.worker.timeouts import TimeoutMonitor
from queuety_pg.worker.wake_ups import WakeUps

T = TypeVar("T")

_BUSY_INTERVAL = 0.01  # how often the loop runs while jobs wait in this process
_POLL_INTERVAL_WITHOUT_LISTEN = 1.0


def _extended(cursor: str, keys: dict[str, object]) -> str:
    """Adds keys to a JSON object without parsing it, so that the rest goes back as it came."""
    if not keys:
        return cursor
    added = msgspec.json.encode(keys).decode()
    return added if cursor == "{}" else f"{cursor[:-1]},{added[1:]}"


class Worker(Host):
    patience = math.inf

    def __init__(
        self, spec: WorkerSpec, shared: SharedState, loop: asyncio.AbstractEventLoop
    ) -> None:
        """`loop` is the one for async handlers, not the one that this runs on."""
        super().__init__(spec.connector, spec.options.concurrency)
        self._settings = settings = spec.settings
        self._options = spec.options
        self._shared = shared
        self._own_loop = asyncio.get_running_loop()
        self._connection = WorkerConnection(settings.dsn, "worker")
        self._listener = Listener(settings, self._connection, self._on_notification, self._catch_up)
        timeout = None if spec.options.is_debugging else settings.max_execution_time
        self._executor = Executor(spec.handlers, shared, timeout, loop, self._wake_threadsafe)
        self._timeouts = TimeoutMonitor(self._executor, self._on_overdue, self._on_stuck)
        self._reports = Reports(self._executor.unreported)
        self._sender = ReportSender(settings.dsn, self._reports, self._claim_now)
        self._step_writer = StepWriter(settings.dsn)
        # Not the app's pool, in whose place a framework may use the handler's own connection.
        steps_conninfo = connection_string(settings.dsn, "queuety-pg steps")
        self._step_pool = Pool(steps_conninfo, settings.pool_size)
        self.to_children = spec.to_children
        self._wake_up = asyncio.Event()
        self._shutdown = Shutdown(spec.options, self._executor, self._wake_up.set)
        self._intake = Intake(spec.options, self._executor, self._reports, self._shutdown)
        self._prefetch = self._intake.prefetch
        self._wake_ups = WakeUps(spec.options.queues, lambda: self._prefetch.period)
        self.drain = self._shutdown.drain
        self.on_finished: Callable[[list[Attempt]], None] = lambda attempts: None  # for metrics

        self.id = 0
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._held, self._ready = self._reports.held, self._reports.ready
        self._cursor = "{}"
        self._had_outage = self._is_wake_up_pending = False
        self._sleeps_until = self._linger_until = 0.0
        self._reconcile_at = math.inf

    async def run(self) -> None:
        """Works until it has drained, or has given up on the jobs that it still holds."""
        parts = [
            self._serve(),
            self._shutdown.run(self._held, lambda: self._timeouts.stuck),
            self._timeouts.run(),
            self._listener.run(),
            self._sender.run(),
            self._step_writer.run(),
        ]
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except WorkerLost as error:
            logger.error("%s; stopping its jobs", error)
            self._shared.header[WORKER_ID] = 0  # after a failover, it may be another's by now
            self._shared.header[STAGE] = Stage.REPLACING
        finally:
            self._executor.stop(self._held, ClaimLost("the worker has stopped"))
            self._executor.close()
            self._reports.to_log.flush()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=FINAL_WAIT)
            await self._connection.close()
            self._step_pool.close()

    def _registration(self) -> Call[int]:
        name, handlers = self._name, list(self._executor.handlers)
        queues, slots = self._options.queues, self._options.concurrency
        lease, backoff = self._settings.stale_timeout, self._settings.retry_backoff
        registration = queries.register_worker(name, queues, handlers, slots, lease, backoff)
        return queries.support_steps(registration)

    async def _serve(self) -> None:
        self.id = await self._connection.run_with_retries(self._registration())
        self._shared.header[WORKER_ID] = self._wake_ups.worker_id = self.id
        self._shared.header[STAGE] = Stage.SERVING
        while self._has_work():
            self._wake_up.clear()
            now = time.monotonic()
            self._collect(now)
            slots, ahead = self._intake.room(now)
            try:
                if now >= self._reconcile_at:
                    await self._reconcile()
                elif self._has_enough_waiting(now):
                    await self._sleep(now + _BUSY_INTERVAL)
                elif now < self._linger_until and self._reports.unfinished:
                    await self._sleep(self._linger_until)
                elif self._ready or self._is_claim_due(now, has_room=slots + ahead > 0):
                    await self._exchange(slots, ahead)
                elif self._options.suspects_of and not self._held and self._has_work():
                    await self._adopt(self._options.suspects_of)
                elif self._has_work():
                    await self._sleep(self._next_due(now, has_room=slots + ahead > 0))
            except DatabaseUnavailable as error:
                self._catch_up()
                await asyncio.sleep(self._connection.note_failure(error))

    def _has_work(self) -> bool:
        return not self._shutdown.has_begun or bool(self._held)

    def _collect(self, now: float) -> None:
        finished = self._executor.take_finished()
        self._reports.collect(finished, now)
        self._sender.take_completions()
        if finished:
            self._prefetch.note_finished(finished, now)
            self._shutdown.check_memory()
            self.on_finished(finished)
        self._intake.move_on(now)
        if self._executor.waiting and now > self._executor.claims_hold_until:
            self._reconcile_at = 0

    def _has_enough_waiting(self, now: float) -> bool:
        """If so, the next exchange can wait a moment, and then carry more reports."""
        reports = len(self._ready.completed) + len(self._ready.ended)
        return not self._executor.is_backed_up() and (
            len(self._executor.waiting) > self._prefetch.size(now) / 2 > reports
        )

    def _is_claim_due(self, now: float, has_room: bool) -> bool:
        return now >= self._wake_ups.claim_at if has_room else self._wake_ups.is_awaited(now)

    def _next_due(self, now: float, has_room: bool) -> float:
        return min(
            self._reconcile_at,
            self._wake_ups.claim_at if has_room else math.inf,
            self._reports.next_due(),
            now + _BUSY_INTERVAL if self._intake.is_any_waiting else math.inf,
        )

    async def _sleep(self, until: float) -> None:
        self._sleeps_until = until
        timer = self._own_loop.call_later(min(until - time.monotonic(), 60), self._wake_up.set)
        await self._wake_up.wait()
        timer.cancel()

    async def _exchange(self, slots: int, ahead: int) -> None:
        sent, began = self._ready.take_some(), time.monotonic()
        no_reports_in_flight = not self._reports.in_flight  # those might release more jobs
        keys = self._wake_ups.begin_claim(began, has_reports=bool(sent))
        if self._listener.is_listening:
            keys["joins_team"] = True
        if promise := self._prefetch.promise(began) if ahead else None:
            keys["start_within"] = promise
        cursor = _extended(self._cursor, keys)
        try:
            reply = await self._connection.run(sent.exchange(self.id, slots, ahead, cursor))
        except DatabaseUnavailable:
            sent.extend(self._ready.take())  # so that they keep their order
            self._ready.extend(sent)
            raise
        now = time.monotonic()
        self._prefetch.note_round_trip(now - began)
        self._note_lease_held(began)

        self._reports.mark_delivered(sent, reply.deferred, now)
        if reply.jobs:
            attempts = reply.accept(self, sent, now)
            if reply.must_start_soon and promise:
                self._intake.keep_promise(attempts, slots, began + promise)
            self._start(attempts, now)
            if len(self._held) == 1:
                time.sleep(0)  # lets a lone job's thread take the GIL before our bookkeeping
            self._linger_until = now + self._prefetch.linger(len(attempts), slots + ahead)

        if sent.ended:
            sent.forget_errors(except_ids=reply.deferred)
        self._cursor = bytes(reply.cursor).decode()
        self._wake_ups.note_reply(reply, now, self._poll_interval())
        is_flushed = reply.exhausted and no_reports_in_flight and not self._held
        # The database may need a few calls to get to the jobs that a large dispatch has left it.
        is_busy = reply.wait is not None and reply.wait < _BUSY_INTERVAL
        is_last = reply.jobs or reply.blocked or reply.exhausted or not is_busy
        mode = self._options.mode
        if (mode == "once" and is_last) or (mode == "flush" and is_flushed):
            self.drain()

    async def _adopt(self, from_worker_id: int) -> None:
        call = queries.adopt_suspect(self.id, from_worker_id).returning(Claim)
        began = time.monotonic()
        claim, now = await self._connection.run(call), time.monotonic()
        self._note_lease_held(began)
        if claim.jobs:
            self._start(claim.accept(self, ReportBatch(), now), now)
        else:
            self.drain()

    def _start(self, attempts: list[Attempt], now: float) -> None:
        self._reconcile_at = min(self._reconcile_at, now + self._poll_interval())
        self._intake.accept(attempts, now)

    async def _reconcile(self) -> None:
        """Hands back claims whose reply was lost, and stops jobs that are no longer ours to run."""
        self._reconcile_at = math.inf
        began = time.monotonic()
        held = {(attempt.id, attempt.claim): attempt for attempt in self._held}
        ids, claims = [id for id, _ in held], [claim for _, claim in held]
        reply = await self._connection.run(
            queries.reconcile_claims(self.id, self._name, ids, claims)
        )
        stopping = {held[id, claim] for id, claim in reply["stop"]}
        self._intake.stop(stopping, "the job was cancelled, or the database has lost its claim")
        self._note_lease_held(began)
        self._executor.submit([])  # at once, or the jobs that waited for this would be handed back
        # A claim whose connection was lost may yet take effect, so we check again after an outage.
        if self._held or self._had_outage or not reply["is_complete"]:
            self._reconcile_at = min(self._reconcile_at, time.monotonic() + self._poll_interval())
        self._had_outage = False

    def _note_lease_held(self, asked_at: float) -> None:
        """Any reply shows that we were not lost when we asked. We may have been frozen since.

        Heartbeats come four times in a stale timeout, so the lease had most of one left.
        """
        self._executor.claims_hold_until = asked_at + self._settings.stale_timeout / 2

    def _poll_interval(self) -> float:
        usual = self._settings.poll_interval
        return usual if self._listener.is_listening else min(usual, _POLL_INTERVAL_WITHOUT_LISTEN)

    def _claim_now(self) -> None:
        self._wake_ups.claim_now()
        self._wake_up.set()

    def _catch_up(self) -> None:
        """For when replies or notifications may have been missed."""
        self._reconcile_at = 0
        self._had_outage = True
        self._claim_now()

    def _on_notification(self, channel: str, payload: str, backend: int) -> None:
        self._wake_ups.hear(channel, payload, backend, time.monotonic())
        if channel == "queuety_cancel" and payload == str(self.id):
            self._reconcile_at = 0
        if min(self._reconcile_at, self._wake_ups.claim_at) < self._sleeps_until:
            self._wake_up.set()

    def _on_overdue(self, attempt: Attempt) -> None:
        log_failure(attempt)
        self._ready.add_update(attempt, outcome="overdue", error=attempt.failure)
        self._wake_up.set()

    def _on_stuck(self, attempt: Attempt) -> None:
        logger.error("job %d (%s) was told to stop and has not", attempt.id, attempt.handler)
        if self._options.is_supervised:
            grace = self._settings.shutdown_grace
            self._shutdown.request_replacement(f"job {attempt.id} will not stop", grace)

    # The rest is called from handlers' threads.

    def _wake_threadsafe(self) -> None:
        if not self._is_wake_up_pending:
            self._is_wake_up_pending = True
            with suppress(RuntimeError):  # the worker has ended
                self._own_loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._is_wake_up_pending = False
        self._wake_up.set()

    def report_progress(self, attempt: Attempt, value: msgspec.Raw) -> None:
        is_first = not self._reports.progress
        self._reports.progress[attempt] = value
        if is_first:
            self._wake_threadsafe()

    def move_deadline(self, attempt: Attempt, deadline: float) -> None:
        if self._options.is_debugging:
            return
        attempt.deadline = deadline
        if attempt.slot is not None and attempt.slot.attempt is attempt:
            attempt.slot.share_deadline(deadline)

    def store_step(self, attempt: Attempt, entry: queries.Row) -> Outcome:
        return self._step_writer.store(attempt, entry)

    async def astore_step(self, attempt: Attempt, entry: queries.Row) -> Outcome:
        return await self._step_writer.astore(attempt, entry)

    def call_for_steps(self, call: Call[T]) -> T:
        return self._step_pool.run(call)

    async def acall_for_steps(self, call: Call[T]) -> T:
        return await asyncio.to_thread(self._step_pool.run, call)

    def main_branch(self, attempt: Attempt) -> Branch:
        branch: Branch = attempt.slot.bridge.innermost_task or attempt.slot.thread
        return branch
