"""Running the waiting jobs inside a test, by the same SQL protocol as a worker."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypedDict, TypeVar, Unpack

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.attempt import Attempt, running_attempt
from queuety_pg.calls import Call
from queuety_pg.default_app import default_app
from queuety_pg.errors import QueuetyError, Snooze
from queuety_pg.options import refuse, to_count
from queuety_pg.payloads import encode_anything, to_json
from queuety_pg.records import JobRecord
from queuety_pg.registry import Registry
from queuety_pg.steps import awaitable, blocking
from queuety_pg.testing.bridges import choose_bridge
from queuety_pg.transaction import TransactionPools
from queuety_pg.worker import process_hooks
from queuety_pg.worker.failures import describe
from queuety_pg.worker.options import parse_queues
from queuety_pg.worker.outbox import Outbox, Reply
from queuety_pg.worker.pipeline import run_on_thread
from queuety_pg.worker.slot import MAX_RESULT_BYTES

T = TypeVar("T")

# Parameters are text, which is all that every driver of a caller's agrees on.
_NAMES = "nullif(ARRAY(SELECT json_array_elements_text(%s::text::json)), '{}')"
_EXCHANGE = (
    "queuety.exchange(%s::text::bigint, %s::text::int, %s::text::int, %s::text::jsonb,"
    " %s::text::bigint[], %s::text::bigint[], %s::text::bigint[], %s::text::jsonb, %s::text::jsonb)"
)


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
    worker = _InlineWorker(app, is_async=False, **options)
    return worker.bridge.run(worker.drain)


async def adrain(app: Queuety | None = None, **options: Unpack[DrainOptions]) -> list[JobRecord]:
    """As `drain`, with async handlers on the running event loop."""
    worker = _InlineWorker(app, is_async=True, **options)
    return await worker.bridge.arun(worker.drain)


class _InlineWorker:
    def __init__(
        self,
        app: Queuety | None,
        is_async: bool,
        queues: str | Sequence[str] = "*",
        delayed: bool = False,
        raise_errors: bool = True,
        max_jobs: int = 1000,
    ) -> None:
        if not isinstance(app, Queuety | None):
            refuse("app", "a Queuety app", app)
        self.app = app or default_app()
        self.bridge = choose_bridge()
        self.transaction_pools = TransactionPools(self.app._settings.dsn, 1)
        self._is_async = is_async
        self._queues = parse_queues(queues)
        self._skips_delays = delayed
        self._raises_errors = raise_errors
        self._max_jobs = to_count("max_jobs", max_jobs)
        self._outbox = Outbox()
        self._claimed: list[Attempt] = []

    def drain(self) -> list[JobRecord]:
        # Not the app's override: a framework's clean-up would close the test's own connection.
        self._handlers = Registry._worker_handlers(self.app)
        with ExitStack() as stack:
            self.bridge.wait_for(
                process_hooks.start_up(self.app._startup_hooks, self.bridge.on_thread)
            )
            stack.callback(lambda: self.bridge.wait_for(self._shut_down()))
            self._id = self._register()
            try:
                ran = self._work()
            except BaseException:
                with suppress(Exception):  # the error may have aborted the test's transaction
                    self._retire()
                raise
            self._retire()
        return [
            self._call("queuety.get_job(%s::text::bigint)", id, returns=JobRecord) for id in ran
        ]

    def _register(self) -> int:
        settings = {name: each.settings for name, each in self.app._own_handlers().items()}
        self._call("queuety.publish(%s::text::jsonb)", to_json(settings))
        # The lease is long, since nothing renews it while the test stands at a breakpoint.
        return self._call(  # type: ignore[no-any-return]
            f"queuety.register_worker('drain', {_NAMES}, coalesce({_NAMES}, '{{}}'), 1, '1 day',"
            " %s::text::jsonb)",
            to_json(self._queues or []),
            to_json(list(self._handlers)),
            to_json(self.app._settings.retry_backoff),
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
            self._run(attempt)
            error = attempt.error
            is_failure = error is not None and not isinstance(error, Snooze)
            # Ctrl-C and pytest.fail() are not the job's to swallow.
            if is_failure and (self._raises_errors or not isinstance(error, Exception)):
                raise error
        return list(dict.fromkeys(ran))

    def _next(self) -> Attempt | None:
        while not self._claimed:
            reply = self._exchange(slots=1)
            if not reply.jobs and not (self._skips_delays and self._skip_next_delay()):
                return None
        return self._claimed.pop(0)

    def _exchange(self, slots: int) -> Reply:
        sent = self._outbox.take()
        parameters = sent.exchange(self._id, slots, 0, None).parameters
        reply: Reply = self._call(_EXCHANGE, *parameters, returns=Reply)
        if reply.deferred:
            raise QueuetyError(f"another transaction has locked job {reply.deferred[0]}; end it")
        for attempt in reply.jobs:
            attempt.claim, attempt.host = reply.claim or 0, self
        sent.pass_errors_to(reply.jobs)
        self._claimed += reply.jobs
        return reply

    def _skip_next_delay(self) -> bool:
        return bool(self._call("queuety.skip_next_delay(%s::text::bigint)", self._id))

    def _run(self, attempt: Attempt) -> None:
        attempt.started_at = time.monotonic()
        token = running_attempt.set(attempt)
        try:
            result = run_on_thread(attempt, self._handlers[attempt.handler], self.bridge)
            attempt.result = None if result is None else encode_anything(result, MAX_RESULT_BYTES)
        except BaseException as error:
            attempt.error, attempt.failure = error, describe(error)
        finally:
            running_attempt.reset(token)
        attempt.seconds = time.monotonic() - attempt.started_at
        self._outbox.add_finished([attempt])

    def _retire(self) -> None:
        if self._outbox:
            self._exchange(slots=0)
        self._call("queuety.retire_worker(%s::text::bigint)", self._id)

    async def _shut_down(self) -> None:
        await self.transaction_pools.aclose()
        await process_hooks.shut_down(self.app._shutdown_hooks, self.bridge.on_thread)

    def _call(self, expression: str, *values: object, returns: Any = Any) -> Any:
        """In the test's own transaction if it has one, since its jobs are visible only there."""
        call = Call[Any](expression, [None if v is None else str(v) for v in values], returns)
        if self._is_async:
            return self.bridge.wait_for(awaitable(self.app._write)(call, None))
        return blocking(self.app._write)(call, None)

    def report_progress(self, attempt: Attempt, value: msgspec.Raw) -> None:
        self._outbox.note(attempt, outcome="progress", value=value)

    def move_deadline(self, attempt: Attempt) -> None:
        """Time limits are off, so that a handler can be stepped through."""
