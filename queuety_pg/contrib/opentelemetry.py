"""OpenTelemetry spans for dispatches and attempts, named by the messaging conventions."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from queuety_pg.app import Queuety
from queuety_pg.dispatching.dispatcher import Chain, DatabaseDispatcher, OneJob, Request
from queuety_pg.dispatching.items import Item
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.handler import Handler, qualified_name
from queuety_pg.values.outcomes import Snooze
from queuety_pg.values.payloads import to_json

__all__ = ["instrument"]

T = TypeVar("T")

_MAX_CARRIER_BYTES = 3000  # the database takes 4096, and its text of the JSON is longer


def instrument(app: Queuety, tracer_provider: TracerProvider | None = None) -> None:
    """Traces the app's dispatches, and its jobs in any worker that loads it."""
    tracing = _Tracing(app, trace.get_tracer("queuety_pg", tracer_provider=tracer_provider))
    app.internals.dispatcher.real = tracing
    app.internals.registry.instrument = tracing.wrap
    app.internals.registry.trace = _traced


class _Tracing:
    """A dispatcher that makes a span of each request, and a wrapper for handlers."""

    def __init__(self, app: Queuety, tracer: trace.Tracer) -> None:
        self._dispatcher = DatabaseDispatcher(app.internals.connector)
        self._find_handler = app.internals.registry.find
        self._tracer = tracer

    def send(self, request: Request[T], conn: object | None) -> T:
        with self._span("send", self._queue_of(request)) as span:
            return _describe(span, request, self._dispatcher.send(_with_context(request), conn))

    async def asend(self, request: Request[T], conn: object | None) -> T:
        with self._span("send", self._queue_of(request)) as span:
            ids = await self._dispatcher.asend(_with_context(request), conn)
            return _describe(span, request, ids)

    def _queue_of(self, request: Request[Any]) -> str | None:
        """The queue that all of its jobs go to, if that is known here."""
        if isinstance(request, Chain):  # it may name a queue for its links
            return None
        queues = set(map(self._queue_of_item, request.items))
        return queues.pop() if len(queues) == 1 else None

    def _queue_of_item(self, item: Item) -> str | None:
        handler = self._find_handler(item["handler"])
        return item.get("queue") or (handler.settings.get("queue", "default") if handler else None)

    def wrap(self, handler: Handler) -> Handler:
        def traced(job: Any, next: Callable[[Any], Any]) -> Any:
            with self._attempt_span():
                return next(job)

        async def traced_on_loop(job: Any, next: Callable[[Any], Any]) -> Any:
            with self._attempt_span():
                return await next(job)

        layer = traced_on_loop if handler.fits_on_loop() else traced
        return dataclasses.replace(handler, layers=(layer, *handler.layers))

    @contextmanager
    def _attempt_span(self) -> Iterator[None]:
        attempt = running_attempt.get()
        carrier = attempt.option("trace") or {}
        origin = propagate.extract({k: v for k, v in carrier.items() if isinstance(v, str)})
        producer = trace.get_current_span(origin).get_span_context()
        token = context.attach(origin)  # so that baggage carries over too
        try:
            links = [Link(producer)] if producer.is_valid else []
            with self._span("process", attempt.queue, links, partial(_failure, attempt)) as span:
                span.set_attribute("messaging.message.id", str(attempt.id))
                span.set_attribute("queuety.handler", attempt.handler)
                span.set_attribute("queuety.attempt", attempt.number)
                yield
        finally:
            context.detach(token)

    @contextmanager
    def _span(
        self,
        operation: str,
        queue: str | None,
        links: list[Link] | None = None,
        failure: Callable[[BaseException | None], BaseException | None] = lambda raised: raised,
    ) -> Iterator[Span]:
        """`failure` is given what the block raised, if anything, and returns the span's error."""
        attributes = {
            "messaging.system": "queuety",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            **({"messaging.destination.name": queue} if queue else {}),
        }
        with self._tracer.start_as_current_span(
            f"{operation} {queue}" if queue else operation,
            kind=SpanKind.PRODUCER if operation == "send" else SpanKind.CONSUMER,
            attributes=attributes,
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            raised = None
            try:
                yield span
            except BaseException as error:
                raised = error
                raise
            finally:
                if (cause := failure(raised)) is not None:
                    name = qualified_name(type(cause)).removeprefix("builtins.")
                    span.set_attribute("error.type", name)
                    span.set_status(StatusCode.ERROR)
                    span.record_exception(cause)


def _failure(attempt: Attempt, raised: BaseException | None) -> BaseException | None:
    """For a job that was interrupted, the reason for that is the real error."""
    is_put_back = isinstance(raised, Snooze) or attempt.is_suspended_by(raised)
    return attempt.stop_reason or (None if is_put_back else raised)


def _describe(span: Span, request: Request[T], ids: T) -> T:
    if isinstance(request, OneJob):
        span.set_attribute("messaging.message.id", str(ids))
        span.set_attribute("queuety.handler", request.items[0]["handler"])
    else:
        span.set_attribute("messaging.batch.message_count", len(request.items))
    return ids


def _with_context(request: Request[T]) -> Request[T]:
    return dataclasses.replace(request, items=_traced(request.items))


def _traced(items: list[Item]) -> list[Item]:
    """The current context goes in each job's `trace` option, which leaves its payload alone."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if len(to_json(carrier)) > _MAX_CARRIER_BYTES:
        carrier = {key: value for key, value in carrier.items() if key == "traceparent"}
    option = {"trace": carrier} if carrier else {}
    return [item | option for item in items]
