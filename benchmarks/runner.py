"""Running trials in turn, each in a fresh database on one durable server."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import psycopg
from psycopg import sql

from benchmarks.arena import Arena
from benchmarks.contenders import Contender
from benchmarks.model import Figures, Trial, TrialError
from benchmarks.report import describe
from queuety_pg.errors import QueuetyError
from queuety_pg.local_server import LocalServer

SERVER_SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "checkpoint_timeout": "30min",
    "max_connections": "200",
}


class Runner:
    def __init__(self, server: LocalServer, scale: float) -> None:
        self.samples: dict[Trial, list[Figures]] = {}
        self.failures: dict[Trial, str] = {}
        self._server = server
        self._scale = scale
        self._numbers = itertools.count()
        self._templates: dict[tuple[Callable[[Arena], object], Contender], str] = {}

    def run(self, trials: Sequence[Trial], runs: int) -> None:
        """Go round all the trials, to and fro, so that a slow minute is shared between them."""
        for run in range(runs):
            for trial in reversed(trials) if run % 2 else trials:
                if trial not in self.failures:
                    started = time.monotonic()
                    outcome = self._attempt(trial)
                    took = time.monotonic() - started
                    progress = f"[{run + 1}/{runs} {took:3.0f} s]"
                    print(progress, f"{trial.name}: {outcome}", file=sys.stderr)

    def _attempt(self, trial: Trial) -> str:
        try:
            template = self._template_for(trial)
            with self._arena("trial", trial.contender, template) as arena:
                figures = trial.measure(arena)
        except (TrialError, QueuetyError, psycopg.Error) as error:
            self.samples.pop(trial, None)
            self.failures[trial] = str(error)
            return f"FAILED: {error}"
        finally:
            self._administer("DROP DATABASE IF EXISTS {} WITH (FORCE)", "trial")
        self.samples.setdefault(trial, []).append(figures)
        return describe(figures)

    def _template_for(self, trial: Trial) -> str | None:
        if trial.template is None:
            return None
        installer = trial.installer or trial.contender
        key = trial.template, installer
        if key not in self._templates:
            name = f"prepared_{next(self._numbers)}"
            with self._arena(name, installer, template=None) as arena:
                trial.template(arena)
                arena.settle()
            self._templates[key] = name
        return self._templates[key]

    @contextmanager
    def _arena(self, database: str, contender: Contender, template: str | None) -> Iterator[Arena]:
        create = "CREATE DATABASE {} TEMPLATE {} STRATEGY FILE_COPY"
        self._administer(create, database, template or "template0")
        with closing(Arena(self._server, database, contender, self._scale)) as arena:
            if template is None:
                arena.run(*contender.install)
            yield arena

    def _administer(self, statement: str, *databases: str) -> None:
        with psycopg.connect(self._server.dsn, autocommit=True) as conn:
            conn.execute(sql.SQL(statement).format(*map(sql.Identifier, databases)))
