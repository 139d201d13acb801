import time

from opentelemetry import baggage
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from queuety_pg import Queuety, current_job
from queuety_pg.contrib.opentelemetry import instrument
from tests.support.journal import note


class ToJournal(SpanProcessor):
    def on_end(self, span):
        note(
            "span",
            name=span.name,
            kind=span.kind.name,
            id=span.attributes.get("messaging.message.id"),
            attributes=dict(span.attributes),
            trace=span.context.trace_id,
            span=span.context.span_id,
            parent=span.parent and span.parent.span_id,
            links=[link.context.span_id for link in span.links],
        )


provider = TracerProvider()
provider.add_span_processor(ToJournal())
app = Queuety()
instrument(app, provider)


@app.handler("sync")
def sync(payload):
    with provider.get_tracer("test").start_as_current_span("inner"):
        return [payload, baggage.get_baggage("tenant")]


@app.handler("async")
async def asynchronous(payload):
    return sync(payload)


@app.handler("parent")
def parent(payload):
    return current_job().run("child", "sync")


@app.handler("fail")
def fail(payload):
    raise ValueError


@app.handler("hang")
def hang(payload):
    while True:
        time.sleep(0.01)
