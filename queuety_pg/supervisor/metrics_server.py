"""The supervisor's /metrics and /health."""

import socket
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse

from prometheus_client import CollectorRegistry, Metric, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from queuety_pg.database import queries
from queuety_pg.database.connector import Connector
from queuety_pg.supervisor.child_main import ChildConfig
from queuety_pg.supervisor.metrics_in_memory import InMemoryCollector, new_file
from queuety_pg.supervisor.supervisor import Supervisor
from queuety_pg.values.errors import DatabaseUnavailable, QueuetyError


@contextmanager
def serve_metrics(
    connector: Connector, supervisor: Supervisor, config: ChildConfig, host: str, port: int
) -> Iterator[None]:
    """Notes in the config where worker processes are to keep their counts."""
    with _counts(config, supervisor.most_processes) as counts:
        registry = CollectorRegistry()
        registry.register(_State(connector, supervisor))
        registry.register(counts)
        metrics = make_wsgi_app(registry)

        def route(request: dict[str, Any], respond: StartResponse) -> Iterable[bytes]:
            if request["PATH_INFO"] != "/health":
                return metrics(request, respond)  # type: ignore[no-any-return]
            problem = supervisor.health_problem()
            status = "503 Service Unavailable" if problem else "200 OK"
            respond(status, [("Content-Type", "text/plain")])
            return [f"{problem or 'ok'}\n".encode()]

        with _listen(host, port) as server:
            server.set_app(route)
            threading.Thread(target=server.serve_forever, args=[1], daemon=True).start()
            yield
            server.shutdown()


@contextmanager
def _counts(config: ChildConfig, processes: int) -> Iterator[Collector]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="queuety-pg-metrics-")
    except OSError:  # the file system is read-only
        folder = None
    if folder is None:
        config.metrics_files = [new_file() for _ in range(processes)]
        yield InMemoryCollector(config.metrics_files)
    else:
        with folder as config.metrics_directory:
            yield MultiProcessCollector(None, folder.name)  # type: ignore[no-untyped-call]


class _Quiet(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        """Probes would fill the log."""


def _listen(host: str, port: int) -> ThreadingWSGIServer:
    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        return Server((host, port), _Quiet)
    except OSError as error:
        raise QueuetyError(
            f"cannot serve metrics on {host} port {port}: {error.strerror}; choose another"
            " --metrics-port or --metrics-host"
        ) from None


class _State(Collector):
    """What is read afresh for each scrape."""

    def __init__(self, connector: Connector, supervisor: Supervisor) -> None:
        self._connector = connector
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        processes = list(self._supervisor.processes)
        running = sum(len(process.shared.running()) for process in processes)
        crashes = self._supervisor.crashes
        yield GaugeMetricFamily("queuety_processes", "Worker processes.", len(processes))
        yield GaugeMetricFamily("queuety_running_jobs", "Jobs running in them.", running)
        yield CounterMetricFamily("queuety_crashes", "Worker processes that died.", crashes)
        if self._supervisor.health_problem() is None:
            with suppress(DatabaseUnavailable):
                yield from self._queues(self._connector.run(queries.overview())["queues"])

    def _queues(self, queues: list[dict[str, Any]]) -> Iterator[Metric]:
        jobs = GaugeMetricFamily(
            "queuety_queue_jobs",
            "Jobs in the database. Do not sum over state: due jobs are pending too.",
            labels=["queue", "state"],
        )
        oldest = GaugeMetricFamily(
            "queuety_queue_oldest_due_seconds", "Wait of the oldest due job.", labels=["queue"]
        )
        for queue in queues:
            for state in ("pending", "due", "processing", "buried"):
                jobs.add_metric([queue["queue"], state], queue[state])
            oldest.add_metric([queue["queue"]], queue["oldest_due_seconds"] or 0)
        yield from (jobs, oldest)
