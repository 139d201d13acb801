"""Running the waiting jobs inside a test, by the same SQL protocol as a worker."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TypedDict, TypeVar, Unpack, cast

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.database import clock, queries
from queuety_pg.database.call import Call
from queuety_pg.dispatching.default_app import default_app
from queuety_pg.running import process_hooks
from queuety_pg.running.attempt import Attempt, Host
from queuety_pg.running.bridge import Bridge
from queuety_pg.running.execute import execute
from queuety_pg.running.failure_log import log_failure
from queuety_pg.running.protocol import ReportBatch, has_failed
from queuety_pg.values.checks import refuse, to_count
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.outcomes import Snooze
from queuety_pg.values.records import JobRecord
from queuety_pg.worker.spec import parse_queues

T = TypeVar("T")

_LEASE = 86400  # It is long, since nothing renews it while the test stands at a breakpoint.
_NEXT_STEP_SECONDS = 0.002  # the pause that an exchange asks for between steps of deferred work


class DrainOptions(TypedDict, total=False):
    queues: str | Sequence[str]
    delayed: bool  # skips delays and backoffs, the soonest first
    raise_errors: bool  # stops at a handler's first exception, and raises it
    max_jobs: int  # more executions than this are taken for an endless loop


def drain(app: Queuety | None = None, **options: Unpack[DrainOptions]) -> list[JobRecord]:
    """Runs jobs one by one on this thread until none is due. Returns them as they then stand."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise QueuetyError("drain() would block the running event loop; use `await adrain()`")
    if bridge := _django_bridge():
        worker = _InlineWorker(app, bridge, is_async=False, **options)
        return cast(list[JobRecord], bridge.wait_for(bridge.on_thread(worker.drain)))
    with closing(Bridge()) as bridge:
        return _InlineWorker(app, bridge, is_async=False, **options).drain()


async def adrain(app: Queuety | None = None, **options: Unpack[DrainOptions]) -> list[JobRecord]:
    """As `drain`, with async handlers on the running event loop."""
    bridge = _django_bridge()
    worker = _InlineWorker(app, bridge or Bridge(asyncio.get_running_loop()), True, **options)
    on_thread = bridge.on_thread if bridge else asyncio.to_thread
    return cast(list[JobRecord], await on_thread(worker.drain))


def _django_bridge() -> Bridge | None:
    if "queuety_pg.contrib.django" not in sys.modules:
        return None
    from queuety_pg.testing.django_bridge import DjangoBridge  # it needs Django's asgiref

    return DjangoBridge()


class _InlineWorker(Host):
    def __init__(
        self,
        app: Queuety | None,
        bridge: Bridge,
        is_async: bool,
        queues: str | Sequence[str] = "*",
        delayed: bool = False,
        raise_errors: bool = True,
        max_jobs: int = 1000,
    ) -> None:
        if not isinstance(app, Queuety | None):
            refuse("app", "a Queuety app", app)
        app = app or cast(Queuety, default_app())
        super().__init__(app.internals.connector)
        self._registry = app.internals.registry
        self._bridge = bridge
        self._is_async = is_async
        self._queues = parse_queues(queues)
        self._skips_delays = delayed
        self._raises_errors = raise_errors
        self._max_jobs = to_count("max_jobs", max_jobs)
        self._reports = ReportBatch()
        self._claimed: list[Attempt] = []

    def drain(self) -> list[JobRecord]:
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
        return [self._call(queries.get_job(id).returning(JobRecord)) for id in ran]

    def _register(self) -> None:
        # Not the worker's handlers: a framework's clean-up would close the test's own connection.
        self._handlers = self._registry.runnable_handlers()
        self._call(queries.publish(self._registry.handler_settings()))
        names, backoff = list(self._handlers), self.connector.settings.retry_backoff
        self._id = self._call(
            queries.register_worker("drain", self._queues, names, 1, _LEASE, backoff)
        )

    def _work(self) -> list[int]:
        ran: list[int] = []
        while attempt := self._next():
            if len(ran) == self._max_jobs:
                raise QueuetyError(
                    f"drain() has run {len(ran)} jobs, and {attempt.handler!r} is next; if no job"
                    " snoozes or dispatches itself for ever, raise max_jobs"
                )
            ran.append(attempt.id)
            execute(attempt, self._handlers[attempt.handler], self._bridge)
            self._reports.add_finished([attempt])
            if has_failed(attempt):
                log_failure(attempt)
            # Ctrl-C and pytest.fail() are not Exceptions, and must always reach the test.
            is_wanted = self._raises_errors or not isinstance(attempt.error, Exception)
            if is_wanted and not isinstance(attempt.error, Snooze):
                attempt.raise_error()
        return list(dict.fromkeys(ran))

    def _next(self) -> Attempt | None:
        while not self._claimed:
            has_more_to_do = self._exchange(slots=1)
            if not (self._claimed or has_more_to_do or self._skip_next_delay()):
                return None
        return self._claimed.pop(0)

    def _exchange(self, slots: int) -> bool:
        """Returns whether the database has left work, such as on a line, for the next call."""
        sent = self._reports.take()
        reply = self._call(sent.exchange(self._id, slots, 0, None))
        if reply.deferred:
            raise QueuetyError(f"another transaction has locked job {reply.deferred[0]}; end it")
        self._claimed += reply.accept(self, sent)
        return not reply.exhausted and reply.wait is not None and reply.wait <= _NEXT_STEP_SECONDS

    def _skip_next_delay(self) -> bool:
        return self._skips_delays and self._call(clock.skip_next_delay(self._id))

    def _retire(self) -> None:
        if self._reports:
            self._exchange(slots=0)
        self._call(queries.retire_worker(self._id))

    async def _shut_down(self) -> None:
        await self.transaction_pools.aclose()
        await process_hooks.shut_down(self._registry.shutdown_hooks, self._bridge.on_thread)

    def _call(self, call: Call[T]) -> T:
        """In the test's own transaction if it has one, since its jobs are visible only there."""
        if self._is_async:
            return cast(T, self._bridge.wait_for(self.connector.arun_in_transaction(call)))
        return self.connector.run_in_transaction(call)

    def report_progress(self, attempt: Attempt, value: msgspec.Raw) -> None:
        self._reports.add_update(attempt, outcome="progress", value=value)
