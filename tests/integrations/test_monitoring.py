"""Prometheus metrics, the health endpoint, JSON logs and traces."""

import json
import os
import signal
import socket
from contextlib import closing, suppress

import httpx
import pytest
from opentelemetry import baggage, context
from prometheus_client.parser import text_string_to_metric_families

from queuety_pg import InvalidInput
from queuety_pg.contrib.opentelemetry import instrument
from tests.apps.traced import provider
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, SHORT_LIMIT, until


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(port, path):
    with suppress(httpx.ConnectError):
        return httpx.get(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE, trust_env=False)


def health(port):
    return (response := fetch(port, "/health")) and (response.status_code, response.text.strip())


def sample(port, name, **labels):
    families = text_string_to_metric_families(fetch(port, "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_metrics_are_summed_over_processes_past_and_present(app, db, start_worker, journal, port):
    app.batch(["echo"] * 50 + [{"handler": "fail", "backoff": [0]}, "bury"])
    worker = start_worker("basic", "--workers", 2, "--max-jobs", 20, "--metrics-port", port)
    db.wait_until_drained()
    assert len({run.pid for run in journal.entries("ran")}) > 2
    attempts = "queuety_attempts_total"
    assert sample(port, attempts, handler="echo", outcome="completed") == 50
    assert (sample(port, attempts, outcome="failed"), sample(port, attempts, outcome="buried")) == (
        3,
        1,
    )
    assert sample(port, "queuety_attempt_seconds_count", queue="default") == 54
    assert sample(port, "queuety_queue_jobs", queue="default", state="buried") == 2
    assert "due jobs are pending too" in fetch(port, "/metrics").text

    app.dispatch("gated", max_attempts=1)
    [started] = journal.wait_for("started")
    assert sample(port, "queuety_running_jobs") == 1
    os.kill(started.pid, signal.SIGKILL)
    until(lambda: sample(port, "queuety_crashes_total") == 1)
    worker.stop()


def test_health_follows_the_database(dsn, start_worker, port):
    with closing(Proxy(dsn)) as proxy:
        start_worker("basic", "--metrics-port", port, "--stale-timeout", 1, QUEUETY_DSN=proxy.dsn)
        until(lambda: health(port) == (200, "ok"))
    until(lambda: health(port) == (503, "the database is out of reach"))
    assert sample(port, "queuety_processes") == 1


def test_a_port_in_use_is_a_plain_error(cli, port):
    with socket.create_server(("127.0.0.1", port)):
        done = cli("work", "--app", "tests.apps.basic:app", "--metrics-port", port, status=1)
    assert done.stderr.startswith(f"Error: cannot serve metrics on 127.0.0.1 port {port}")


def test_json_logs(app, flush):
    job_id = app.dispatch("fail", {"message": 'a "quote"\nand a line'})
    start, failure = map(json.loads, flush("basic", "--log-format", "json").log.splitlines())
    assert start["level"] == "info" and start["pid"] != failure["pid"]
    assert (failure["level"], failure["job_id"], failure["handler"]) == ("warning", job_id, "fail")


def test_a_jobs_span_is_linked_to_its_dispatch_and_its_payload_is_untouched(app, flush, journal):
    instrument(app, provider)
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    ids = [app.dispatch(name, {"n": 1}, queue="default") for name in ("sync", "async")]
    context.detach(token)
    flush("traced")

    for job_id in ids:
        assert app.get(job_id).result == [{"n": 1}, "acme"]
        spans = [s for s in journal.entries("span") if s.id == str(job_id)]
        send, process = spans
        assert [(s.name, s.kind) for s in spans] == [
            *(("send default", "PRODUCER"), ("process default", "CONSUMER"))
        ]
        assert process.links == [send.span] and process.trace == send.trace
        assert process.attributes["messaging.destination.name"] == "default"
        assert journal.entries("span", name="inner", parent=process.span)


def test_spans_record_failures_batches_and_jobs_from_sql(app, db, flush, journal):
    instrument(app, provider)
    with pytest.raises(InvalidInput):
        app.dispatch("sync", after=99)
    late, failing = app.batch([{"handler": "hang", "timeout": SHORT_LIMIT}, "fail"])
    untraced = db.value("SELECT queuety_dispatch('sync')")
    flush("traced")

    refused, batch = journal.entries("span", kind="PRODUCER")
    assert refused.attributes["error.type"] == "queuety_pg.errors.InvalidInput"
    assert batch.attributes["messaging.batch.message_count"] == 2
    for job_id, error, links in [
        (late, "queuety_pg.errors.JobTimeout", [batch.span]),
        (failing, "ValueError", [batch.span]),
        (untraced, None, []),
    ]:
        [span] = journal.entries("span", id=str(job_id))
        assert (span.attributes.get("error.type"), span.links) == (error, links)
