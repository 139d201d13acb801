"""A private PostgreSQL for the demo, local development, the tests and the benchmarks."""

from queuety_pg.local_server.folders import default_directory
from queuety_pg.local_server.programs import find_programs
from queuety_pg.local_server.server import LocalServer

__all__ = ["LocalServer", "default_directory", "find_programs"]
