"""Three workers and their database, and what can happen to them."""

import os
import signal
import time
from contextlib import suppress

import psutil
import psycopg

from tests.support.processes import WorkerProcess
from tests.support.waiting import until

LEASE = 2
FAULTS = ("kill_child", "kill_worker", "stop_worker", "terminate", "cut_backends", "crash_database")


class Cluster:
    def __init__(self, server, folder, random):
        self._server, self._folder, self._random = server, folder, random
        self._workers = []
        for _ in range(3):
            self._start_worker()

    def _start_worker(self):
        flags = ["--stale-timeout", LEASE, "--shutdown-grace", 0.02]
        log = self._folder / f"worker-{time.monotonic_ns()}.log"
        arguments = ["work", "--app", "tests.chaos.app:app", *flags]
        self._workers.append(WorkerProcess(arguments, log, QUEUETY_DSN=self._server.dsn))

    def _take_worker(self):
        return self._workers.pop(self._random.randrange(len(self._workers)))

    def wait_until_whole(self):
        """A worker may be killed, but must never give up by itself."""

        def is_whole():
            for worker in self._workers:
                assert worker.process.poll() is None, f"a worker has exited:\n{worker.log[-2000:]}"
            children = [child.pid for worker in self._workers for child in worker.children()]
            query = "SELECT count(*) FROM queuety.worker WHERE split_part(name, ':', -1) = ANY (%s)"
            return self.ask(query, list(map(str, children))) == 3

        until(is_whole)

    def ask(self, query, *parameters):
        with psycopg.connect(self._server.dsn) as connection:
            return connection.execute(query, parameters or None).fetchone()[0]

    def close(self):
        for worker in self._workers:
            worker.kill()

    def kill_child(self):
        for child in self._random.choice(self._workers).children():
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def kill_worker(self):
        self._take_worker().kill()
        self._start_worker()

    def stop_worker(self):
        """For less than its lease, or for so long that others have taken over its jobs."""
        worker = self._random.choice(self._workers)
        worker.signal_all(signal.SIGSTOP)
        time.sleep(LEASE * self._random.choice([0.3, 2, 2]))
        # Its children wake first, and so get the chance to write before they are killed.
        for child in worker.children():
            os.kill(child.pid, signal.SIGCONT)
        time.sleep(0.2)
        worker.signal_all(signal.SIGCONT)

    def terminate(self):
        self._take_worker().stop()
        self._start_worker()

    def cut_backends(self):
        self.ask("""SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
            WHERE application_name LIKE 'queuety-pg%'""")

    def crash_database(self):
        self._server.stop("immediate")
        time.sleep(LEASE * self._random.choice([0, 0, 1.5]))
        self._server.start()
