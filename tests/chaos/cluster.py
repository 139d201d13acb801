"""Three workers, their database, and the proxy between them."""

import re
import signal
import time
from contextlib import ExitStack, contextmanager
from random import Random

import psutil
import psycopg

from queuety_pg.database import schema
from tests.support.journal import note
from tests.support.processes import WorkerProcess
from tests.support.proxy import Proxy
from tests.support.server import private_server
from tests.support.waiting import until

LEASE = 2
WORKERS = 3
# No fault takes the machine down, so nothing needs fsync. Little WAL keeps crash recovery short.
# Each worker can fill a sync and an async pool, and `leave_open` connects once for every user.
SETTINGS = {"fsync": "off", "max_wal_size": "256MB", "max_connections": "200"}


class Cluster:
    def __init__(self, folder, random):
        self._folder, self.random = folder, random
        self.workers = []
        self.impairments = 0  # It is odd while a fault gives workers a reason to stand still.
        self._server_cleanup = ExitStack()

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.callback(self._server_cleanup.close)
            self.server = self._server_cleanup.enter_context(private_server(SETTINGS))
            self.dsn = self.server.dsn
            schema.migrate(self.dsn)
            self.proxy = Proxy(self.dsn)
            cleanup.callback(self.proxy.close)
            cleanup.callback(self._kill_workers)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def new_random(self):
        """For those whose draws vary in number, which would otherwise change the faults' own."""
        return Random(self.random.random())

    def ask(self, query, *parameters):
        with psycopg.connect(self.dsn) as connection:
            return connection.execute(query, parameters or None).fetchone()[0]

    def switch_to(self, server):
        """Sends the workers, and everyone else, to this server."""
        self.server, self.dsn = server, server.dsn
        self.proxy.redirect(self.dsn)

    def keep(self, context):
        """Enters the context of a server, and leaves it when the run ends."""
        return self._server_cleanup.enter_context(context)

    @contextmanager
    def impaired(self):
        self.impairments += 1
        try:
            yield
        finally:
            self.impairments += 1

    def start_worker(self):
        flags = ["--queue", "*", "--stale-timeout", LEASE, "--shutdown-grace", 0.02]
        log = self._folder / f"worker-{time.monotonic_ns()}.log"
        arguments = ["work", "--app", "tests.chaos.app:app", *flags]
        self.workers.append(WorkerProcess(arguments, log, QUEUETY_DSN=self.proxy.dsn))

    def take_worker(self):
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def serving_processes(self, worker):
        """Those of its descendants that are registered, and so not the programs of its jobs."""
        pids = self.ask("SELECT ARRAY(SELECT chaos.pid_of(name) FROM queuety.worker)")
        return [p for p in psutil.Process(worker.pid).children(recursive=True) if p.pid in pids]

    def wait_until_whole(self):
        """A worker may be killed, but must never give up by itself."""

        def is_whole():
            for worker in self.workers:
                assert worker.process.poll() is None, f"a worker has exited:\n{worker.log[-2000:]}"
            return all(map(self.serving_processes, self.workers))

        until(is_whole)

    def stop_workers(self):
        """Lets them deliver what they still have, and notes the crashes that they have logged."""
        for worker in self.workers:
            worker.signal(signal.SIGTERM)
        for worker in self.workers:
            assert worker.wait() == 0, worker.log[-2000:]
        # The faults kill processes with signals, so one that exited with a status has crashed.
        for log in self._folder.glob("worker-*.log"):
            with log.open(errors="replace") as lines:
                for line in lines:
                    if re.search(r"worker process \d+ exited with status", line):
                        note("error", source=log.name, message=line.strip())

    def _kill_workers(self):
        for worker in self.workers:
            worker.kill()
