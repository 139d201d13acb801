"""OpenTelemetry spans for dispatches and attempts, named by the messaging conventions."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from queuety_pg.app import Queuety
from queuety_pg.attempt import running_attempt
from queuety_pg.errors import Snooze
from queuety_pg.handlers import Handler
from queuety_pg.items import Item
from queuety_pg.payloads import to_json
from queuety_pg.steps import Steps

__all__ = ["instrument"]

T = TypeVar("T")

_MAX_CARRIER_BYTES = 3000  # the database takes 4096, in its own wider spelling


def instrument(app: Queuety, tracer_provider: TracerProvider | None = None) -> None:
    """Traces the app's dispatches, and its jobs in any worker that loads it."""
    app._tracing = _Tracing(app, trace.get_tracer("queuety_pg", tracer_provider=tracer_provider))


class _Tracing:
    def __init__(self, app: Queuety, tracer: trace.Tracer) -> None:
        self._app = app
        self._tracer = tracer

    def dispatch(
        self, kind: str, items: list[Item], send: Callable[[list[Item]], Steps[T]]
    ) -> Steps[T]:
        # A chain can name the queue for its links, and a published handler for its jobs.
        queues = {None} if kind == "chain" else set(map(self._queue_of, items))
        with self._span("send", queues.pop() if len(queues) == 1 else None) as span:
            carrier = _current_context()
            outcome = yield from send([{**item, **carrier} for item in items])
            if kind == "job":
                span.set_attribute("messaging.message.id", str(outcome))
                span.set_attribute("queuety.handler", items[0]["handler"])
            else:
                span.set_attribute("messaging.batch.message_count", len(items))
            return outcome

    def _queue_of(self, item: Item) -> str | None:
        handler = self._app._find_handler(item["handler"])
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
            with self._span("process", attempt.queue, links, lambda: attempt.verdict) as span:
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
        verdict: Callable[[], BaseException | None] = lambda: None,
    ) -> Iterator[Span]:
        """`verdict` gives the reason that a job was interrupted, which is the real error."""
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
                if (cause := verdict() or raised) is not None and not isinstance(cause, Snooze):
                    span.set_attribute("error.type", type(cause).__name__)
                    span.set_status(StatusCode.ERROR)
                    span.record_exception(cause)


def _current_context() -> dict[str, dict[str, str]]:
    """As the job's `trace` option, which leaves its payload alone."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if len(to_json(carrier)) > _MAX_CARRIER_BYTES:
        carrier = {key: value for key, value in carrier.items() if key == "traceparent"}
    return {"trace": carrier} if carrier else {}
