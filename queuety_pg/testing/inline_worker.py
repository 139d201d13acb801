"""Running the waiting jobs inside a test, by the same SQL protocol as a worker."""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar, cast

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.database import clock, queries
from queuety_pg.database.call import Call
from queuety_pg.dispatching.default_app import default_app
from queuety_pg.running import process_hooks
from queuety_pg.running.attempt import Attempt, Branch, Host, running_attempt
from queuety_pg.running.bridge import Bridge, Interrupted
from queuety_pg.running.execute import PUT_BACK, execute
from queuety_pg.running.failure_log import log_failure
from queuety_pg.running.protocol import Reply, ReportBatch, has_failed
from queuety_pg.running.steps.turn import locked
from queuety_pg.testing.enclosing.drivers import Driver
from queuety_pg.testing.enclosing.transaction import BorrowedTransaction, ajoin, join
from queuety_pg.testing.time_limits import TimedExecution, running_loop, wakeable_main_thread
from queuety_pg.values.checks import Duration, refuse, to_count, to_seconds
from queuety_pg.values.errors import InvalidInput, QueuetyError
from queuety_pg.values.records import JobRecord
from queuety_pg.values.steps import Suspended
from queuety_pg.worker.spec import parse_queues

T = TypeVar("T")

_LEASE = 86400  # It is long, since nothing renews it while the test stands at a breakpoint.
_RESEND_PAUSE = 0.01
_NEXT_STEP_SECONDS = 0.002  # the pause that an exchange asks for between steps of deferred work


class InlineWorker(Host):
    patience = 5.0  # a job's own steps may lock it briefly, and a test's connection for ever

    def __init__(
        self,
        app: Queuety | None,
        bridge: Bridge,
        is_async: bool,
        queues: str | Sequence[str] = "*",
        advance: Duration | None = None,
        delayed: bool = False,
        timeouts: bool = False,
        raise_errors: bool = True,
        max_jobs: int = 1000,
    ) -> None:
        if not isinstance(app, Queuety | None):
            refuse("app", "a Queuety app", app)
        if timeouts not in (True, False):
            refuse("timeouts", "True or False; a job's own setting says how long", timeouts)
        if delayed and advance is not None:
            raise InvalidInput(
                "delayed=True skips every delay, and advance= only so much time; pass one of them"
            )
        app = app or cast(Queuety, default_app())
        super().__init__(app.internals.connector)
        self._registry = app.internals.registry
        self.to_children = self._registry.to_children
        self._bridge = self._attempts_bridge = bridge
        self._is_async = is_async
        self._queues = parse_queues(queues)
        self._time = clock.TimeStep(0 if advance is None else to_seconds("advance", advance), None)
        self._skips_delays = delayed
        self._enforces_timeouts = timeouts
        self._raises_errors = raise_errors
        self._max_jobs = to_count("max_jobs", max_jobs)
        self._reports = ReportBatch()
        self._claimed: list[Attempt] = []
        self._transaction: BorrowedTransaction | None = None
        self._autocommitting: Driver | None = (
            None  # the test's connection, if it has no transaction
        )

    def borrow_transaction(self) -> None:
        """If the test has one, its jobs are visible only there, and its rollback is to undo all."""
        if (conn := self._tests_connection()) is not None:
            self._borrow(conn, join(conn))

    async def aborrow_transaction(self) -> None:
        """Call it in the test's own task, to which its session may be scoped."""
        if (conn := self._tests_connection()) is not None:
            self._borrow(conn, await ajoin(conn))

    def _tests_connection(self) -> object | None:
        conn = self.connector.connection_for(None)
        if not isinstance(conn, BorrowedTransaction):
            return conn
        # It is that of rolled_back(), unless this is a handler that drains too.
        return None if running_attempt.get(None) else conn.given

    def _borrow(self, conn: object, driver: Driver) -> None:
        if driver.is_idle():
            self._autocommitting = driver
        else:
            self._transaction = BorrowedTransaction(conn, driver)

    def drain(self) -> list[JobRecord]:
        with ExitStack() as stack:
            if self._transaction is not None:
                stack.callback(self._transaction.close)
                stack.enter_context(self._transaction.keeping_settings())
                stack.enter_context(self.connector.enclosed_in(self._transaction))
            if self._enforces_timeouts:
                stack.enter_context(wakeable_main_thread())
            ran = self._live()
            return [self._call(queries.get_job(id).returning(JobRecord)) for id in ran]

    def _live(self) -> list[int]:
        """From a worker's start-up to its shutdown. Returns the ids of the jobs that ran."""
        bridge = self._bridge
        bridge.wait_for(process_hooks.start_up(self._registry.startup_hooks, bridge.on_thread))
        try:
            self._register()
            try:
                ran = self._work()
            except BaseException:
                with suppress(Exception):  # the error may have aborted the test's transaction
                    self._retire()
                raise
            self._retire()
        finally:
            bridge.wait_for(self._shut_down())
        return ran

    def _register(self) -> None:
        # Not the worker's handlers: a framework's clean-up would close the test's own connection.
        self._handlers = self._registry.runnable_handlers()
        self._call(queries.publish(self._registry.handler_settings()))
        names, backoff = list(self._handlers), self.connector.settings.retry_backoff
        registration = queries.register_worker("drain", self._queues, names, 1, _LEASE, backoff)
        self._id = self._call(queries.support_steps(registration))

    def _work(self) -> list[int]:
        ran: list[int] = []
        while attempt := self._next():
            if len(ran) == self._max_jobs:
                raise QueuetyError(
                    f"drain() has run {len(ran)} jobs, and {attempt.handler!r} is next; if no job"
                    " snoozes or dispatches itself for ever, raise max_jobs"
                )
            ran.append(attempt.id)
            self._execute(attempt)
            self._reports.add_finished([attempt])
            if has_failed(attempt):
                log_failure(attempt)
            if self._transaction is not None:
                self._transaction.tidy_after(attempt)
                self._check_not_undone(attempt)
            elif self._autocommitting and attempt.stop_reason:
                self._autocommitting.cancel_statement()
            self._raise_if_wanted(attempt)
        return list(dict.fromkeys(ran))

    def _execute(self, attempt: Attempt) -> None:
        handler, self._thread = self._handlers[attempt.handler], threading.current_thread()
        if not self._enforces_timeouts:
            execute(attempt, handler, self._bridge)
            return
        loop = self._bridge.wait_for(running_loop())
        self._attempts_bridge = type(self._bridge)(loop.loop)
        execution = TimedExecution(attempt, handler, self._attempts_bridge, loop)
        time_limit = attempt.timeout or self.connector.settings.max_execution_time
        if type(self._bridge) is not Bridge:
            from queuety_pg.testing.django_timeouts import interruptible_queries  # it needs Django

            with interruptible_queries(attempt):
                execution.run_here(time_limit)
        elif self._is_async:
            # Under adrain() sync handlers are off the test's thread, unless Django needs that.
            execution.run_on_new_thread(time_limit)
        else:
            execution.run_here(time_limit)

    def _check_not_undone(self, attempt: Attempt) -> None:
        job = self._call(queries.get_job(attempt.id))
        is_claimed = job is not None and job.attempts >= attempt.number
        if not is_claimed or (attempt.is_committed and job and job.status != "completed"):
            raise QueuetyError(
                f"job {attempt.id} ({attempt.handler}) has rolled back or closed the test's session"
                " or connection, which undid drain()'s own work; give rolled_back() or app.using()"
                " the connection and not a session, and commit any session before drain() and"
                " before current_job().transaction()"
            ) from attempt.error

    def _raise_if_wanted(self, attempt: Attempt) -> None:
        error, timeout = attempt.error, attempt.stop_reason
        # Ctrl-C and pytest.fail() are not Exceptions, and must always reach the test.
        is_fatal = not isinstance(error, Exception | Suspended | None)
        if timeout and (not is_fatal or isinstance(error, Interrupted | asyncio.CancelledError)):
            if self._raises_errors:
                raise timeout from error
        elif is_fatal or (self._raises_errors and not isinstance(error, PUT_BACK)):
            attempt.raise_error()

    def _next(self) -> Attempt | None:
        while not self._claimed:
            is_exhausted = self._claim().exhausted
            if not (self._claimed or is_exhausted):
                # Among thousands of expired jobs, exchanges ask for pauses that a test can spare.
                while self._call(clock.expire_jobs()):
                    pass
                self._claim()
            if not (self._claimed or self._skip_next_delay() or self._advance_time()):
                return None
        return self._claimed.pop(0)

    def _claim(self) -> Reply:
        """It goes on while the database leaves work, such as on a line, for the next call."""
        while True:
            reply = self._exchange(slots=1)
            is_soon = reply.wait is not None and reply.wait <= _NEXT_STEP_SECONDS
            if self._claimed or reply.exhausted or not is_soon:
                return reply

    def _exchange(self, slots: int) -> Reply:
        sent = self._reports.take()
        reply = self._call(sent.exchange(self._id, slots, 0, None))
        self._claimed += reply.accept(self, sent)
        if reply.deferred:
            self._resend(sent.only(set(reply.deferred)), reply.deferred[0])
            if slots and not self._claimed:
                return self._exchange(slots)
        return reply

    def _resend(self, reports: ReportBatch, job_id: int) -> None:
        """A step that was cancelled on its way to the database may lock its job a moment longer."""
        if any(attempt.steps for attempt in reports.finished_attempts()):
            give_up_at = time.monotonic() + self.patience
            while time.monotonic() < give_up_at:
                time.sleep(_RESEND_PAUSE)
                if not self._call(reports.exchange(self._id, 0, 0, None)).deferred:
                    return
        raise locked(job_id)

    def _skip_next_delay(self) -> bool:
        return self._skips_delays and self._call(clock.skip_next_delay(self._id))

    def _advance_time(self) -> bool:
        if has_time_left := self._time.left > 0:
            self._time = self._call(clock.advance_time(self._id, self._time.left, self._time.clock))
        return has_time_left

    def _retire(self) -> None:
        if self._reports:
            self._exchange(slots=0)
        if self._time.clock is not None:  # it stops early, and the time that has passed counts
            self._call(clock.advance_time(self._id, 0, self._time.clock))
        self._call(queries.retire_worker(self._id))

    async def _shut_down(self) -> None:
        await self.transaction_pools.aclose()
        await process_hooks.shut_down(self._registry.shutdown_hooks, self._bridge.on_thread)

    def _call(self, call: Call[T]) -> T:
        if self._is_async:
            return cast(T, self._bridge.wait_for(self.connector.arun_in_transaction(call)))
        return self.connector.run_in_transaction(call)

    def report_progress(self, attempt: Attempt, value: msgspec.Raw) -> None:
        self._reports.add_update(attempt, outcome="progress", value=value)

    def main_branch(self, attempt: Attempt) -> Branch:
        # A sync handler may be inside a task of drain()'s own.
        tasks = self._attempts_bridge.tasks if self._handlers[attempt.handler].is_async else []
        return next(reversed(tasks), self._thread)

    def move_deadline(self, attempt: Attempt, deadline: float) -> None:
        if self._enforces_timeouts:
            attempt.deadline = deadline
