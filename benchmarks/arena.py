"""One contender in a fresh database: loading jobs, running its worker and watching it drain."""

import itertools
import math
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
from psycopg import sql

from benchmarks.contenders import NODE_MODULES, ROOT, SCRATCH, Contender
from benchmarks.drivers.protocol import TALLIES
from benchmarks.model import TrialError
from benchmarks.worker import Worker
from queuety_pg.local_server import LocalServer

POLL_INTERVAL = 0.01
LONGEST_DRAIN = 4  # Seconds. A drain that has not ended by then is judged on what it has done.
PATIENCE = 120  # Seconds without progress before a trial is given up.

# Whatever the statistics say, the observer's queries must stay short walks along the primary key.
OBSERVER_OPTIONS = (
    "-c enable_seqscan=off -c enable_sort=off -c plan_cache_mode=force_generic_plan "
    "-c jit=off -c max_parallel_workers_per_gather=0"
)


class Arena:
    def __init__(self, server: LocalServer, database: str, contender: Contender, scale: float):
        self.server = server
        self.contender = contender
        self.dsn = urlsplit(server.dsn)._replace(path=database).geturl()
        connect = partial(psycopg.connect, self.dsn, autocommit=True, application_name="arena")
        self.conn = connect()
        self._observer = connect(options=OBSERVER_OPTIONS)
        self._scale = scale
        self.unfinished = contender.unfinished
        self._processes: list[Worker] = []
        self._logs = (SCRATCH / f"process-{number}.log" for number in itertools.count())
        self._tallies = {name: SCRATCH / name.lower() for name in TALLIES}
        for path in self._tallies.values():
            path.write_text("")
        # Every contender runs on the settings in its driver, whatever the shell has set.
        foreign = ("QUEUETY_", "PG", "GRAPHILE_", "PROCRASTINATE_", "DBOS", "ABSURD_")
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(foreign)
        } | {
            "DATABASE_URL": self.dsn,
            "NODE_PATH": str(NODE_MODULES),
            **{name: str(path) for name, path in self._tallies.items()},
        }

    def close(self) -> None:
        self.conn.close()
        self._observer.close()

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._scale))

    def run(self, *command: str | Path) -> str:
        outcome = subprocess.run(
            command, env=self._environment, cwd=ROOT, capture_output=True, text=True
        )
        if outcome.returncode != 0:
            raise TrialError(f"{command[0]} failed:\n{outcome.stderr[-2000:]}")
        return outcome.stdout

    def drive(self, command: str, count: int, *arguments: str) -> str:
        return self.run(*self.contender.driver, command, str(count), *arguments)

    def value(self, query: str, *parameters: object) -> Any:
        [(value,)] = self.conn.execute(query, parameters).fetchall()
        return value

    def settle(self) -> None:
        """Pay for the loading now, so that no vacuum or checkpoint of it falls in the timing."""
        self.conn.execute("VACUUM ANALYZE")
        self.conn.execute("CHECKPOINT")

    @contextmanager
    def process(self, *command: str) -> Iterator[Worker]:
        """A program that must keep running until the block ends."""
        process = Worker(command, self._environment, next(self._logs))
        self._processes.append(process)
        try:
            yield process
        finally:
            self._processes.remove(process)
            process.stop()

    def worker(self, *flags: str) -> AbstractContextManager[Worker]:
        return self.process(*self.contender.work, *flags)

    @contextmanager
    def idle_worker(self, *flags: str) -> Iterator[Worker]:
        """A worker that has started up, run a job and found no more."""
        self.drive("dispatch", 1)
        with self.worker(*flags) as worker:
            self.wait_until_finished(self.unfinished_ids())
            yield worker

    def unfinished_ids(self) -> range:
        [(first, last)] = self._observe("SELECT min(id), max(id) FROM ({}) AS job")
        return range(0) if first is None else range(first, last + 1)

    def first_unfinished(self, ids: range) -> int | None:
        query = "SELECT id FROM ({}) AS job WHERE id >= %s AND id < %s ORDER BY id LIMIT 1"
        rows = self._observe(query, ids.start, ids.stop)
        return rows[0][0] if rows else None

    def wait_until_finished(self, ids: range, give_up_at: float = math.inf) -> None:
        # Each look resumes where the last one stopped, so it passes each dead row only once.
        oldest, deadline = ids.start, time.monotonic() + PATIENCE
        while (found := self.first_unfinished(range(oldest, ids.stop))) is not None:
            if time.monotonic() > give_up_at:
                return
            if found > oldest:
                oldest, deadline = found, time.monotonic() + PATIENCE
            self._pause(deadline)

    def drain_rate(self, ids: range) -> float:
        """Jobs a second, from when the first of these is seen finished: start-up is left out."""
        self.wait_until_finished(ids[:1])
        started, before = time.monotonic(), self._count_unfinished(ids)
        if before == 0:
            raise TrialError("The jobs were gone before they could be timed. Raise --scale.")
        self.wait_until_finished(ids, give_up_at=started + LONGEST_DRAIN)
        # A count is as of its snapshot, which is taken when the query begins.
        ended, after = time.monotonic(), self._count_unfinished(ids)
        return (before - after) / (ended - started)

    def tally(self, name: str) -> int:
        """How many jobs were DISPATCHED, STARTED or SUCCEEDED, or how many workers are READY."""
        return self._tallies[name].stat().st_size

    def latencies(self, count: int) -> list[float]:
        """Milliseconds from dispatch to handler, once this many `stamp` jobs have started."""
        path = self._tallies["LATENCIES"]
        self.wait_until(lambda: path.read_text().count("\n") >= count)
        return [float(line) for line in path.read_text().split()]

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self._pause(deadline)

    def let_run(self, seconds: float) -> None:
        time.sleep(seconds)
        self._require_running()

    def _require_running(self) -> None:
        for process in self._processes:
            process.require_running()

    def _count_unfinished(self, ids: range) -> int:
        query = "SELECT count(*) FROM ({}) AS job WHERE id >= %s AND id < %s"
        return int(self._observe(query, ids.start, ids.stop)[0][0])

    def _pause(self, deadline: float) -> None:
        self._require_running()
        if time.monotonic() > deadline:
            raise TrialError(f"No progress in {PATIENCE} s.")
        time.sleep(POLL_INTERVAL)

    def _observe(self, query: str, *parameters: int) -> list[Any]:
        statement = sql.SQL(query).format(sql.SQL(self.unfinished))
        return self._observer.execute(statement, parameters, prepare=True).fetchall()
