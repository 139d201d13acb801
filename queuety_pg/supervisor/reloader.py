"""`work --reload`: runs a supervisor, and replaces it when the project's code changes.

This process does not import the app, so no mistake in the app can end it. A supervisor starts only
once the one before it has ended, and has handed back its jobs.
"""

import logging
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import watchfiles

from queuety_pg.logs import logger
from queuety_pg.supervisor.child_handle import interpreter
from queuety_pg.supervisor.init_duties import adopts_orphans, reap_orphans
from queuety_pg.supervisor.signals import RELOAD, STOP_NOW, drain_signals
from queuety_pg.supervisor.source_files import SourceFiles, forget_bytecode
from queuety_pg.values.errors import QueuetyError

_SUPERVISOR_MAIN = "queuety_pg.cli.reloaded"
_TIME_TO_END = 20.0  # after the grace; a supervisor's own limits add up to less
_TICK_MS = 100
_LONGEST_BURST_MS = 400  # changes are gathered for so long, even if a log is written all the while


class _SupervisorProcess:
    def __init__(self, arguments: list[str]) -> None:
        listening, self._pipe = os.pipe()
        self.process = subprocess.Popen(
            [*interpreter(), "-m", _SUPERVISOR_MAIN, str(listening)], pass_fds=[listening]
        )
        os.close(listening)
        with suppress(BrokenPipeError):  # a command line would show the DSN's password
            os.write(self._pipe, msgspec.json.encode([arguments, sys.path], enc_hook=str) + b"\n")
        self._kill_at = math.inf

    def stop(self, number: signal.Signals, grace: float) -> None:
        """Call it until the process has ended. A signal can be lost while the app is imported."""
        self._kill_at = min(self._kill_at, time.monotonic() + grace + _TIME_TO_END)
        self.process.send_signal(signal.SIGKILL if time.monotonic() > self._kill_at else number)

    def has_ended(self) -> bool:
        if adopts_orphans():
            reap_orphans({self.process.pid: self.process.poll})
        return self.process.poll() is not None

    def close(self) -> None:
        os.close(self._pipe)


class Reloader:
    def __init__(self, arguments: list[str], sources: SourceFiles, grace: float) -> None:
        """`arguments` are the supervisor's command line. `grace` is for jobs at a reload."""
        self._arguments = arguments
        self._sources = sources
        self._grace = grace
        self._supervisor: _SupervisorProcess | None = None
        self._changed: set[Path] = set()  # since the latest supervisor started
        self._signals = 0

    def run(self) -> None:
        for number in drain_signals():
            signal.signal(number, self._on_signal)
        ticks = self._watch()
        try:
            next(ticks)  # from here on no change is missed
            logger.info("watching the Python files in %s", ", ".join(map(str, self._sources.roots)))
            self._start()
            while not self._signals:
                self._follow(next(ticks))
        finally:
            self._stop()

    def _on_signal(self, *_: object) -> None:
        self._signals += 1

    def _watch(self) -> Iterator[set[Path]]:
        """Yields the sources that have changed, several times a second, even if none has."""
        # It logs each change, and that line could be a change in turn.
        logging.getLogger("watchfiles").setLevel(logging.ERROR)
        try:
            for changes in watchfiles.watch(
                *self._sources.roots,
                watch_filter=None,  # with one, it would not yield while other files keep changing
                debounce=_LONGEST_BURST_MS,
                rust_timeout=_TICK_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                added = [path for change, path in changes if change == watchfiles.Change.added]
                yield self._sources.among(path for _, path in changes) | self._sources.inside(added)
        except OSError as error:
            raise QueuetyError(
                f"--reload cannot watch the files: {error}; WATCHFILES_FORCE_POLLING=1 does without"
                " the system's notifications"
            ) from error

    def _follow(self, changed: set[Path]) -> None:
        if changed and not self._changed:
            others = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            logger.info("reloading: %s%s changed", os.path.relpath(min(changed)), others)
        self._changed |= changed

        if self._supervisor and self._supervisor.has_ended():
            self._supervisor.close()
            self._supervisor = None
            if not (self._changed or self._signals):
                logger.warning("the worker has ended; it starts again when a file changes")
        if self._changed and self._supervisor:
            self._supervisor.stop(RELOAD, self._grace)
        elif self._changed:
            self._start()

    def _start(self) -> None:
        while self._changed:  # only now, since the old worker might have written them again
            forget_bytecode(self._changed.pop())
        if not self._signals:
            self._supervisor = _SupervisorProcess(self._arguments)

    def _stop(self) -> None:
        while self._supervisor and not self._supervisor.has_ended():
            if self._signals > 1:
                self._supervisor.stop(STOP_NOW, 0)
            else:
                self._supervisor.stop(signal.SIGTERM, math.inf)
            time.sleep(_TICK_MS / 1000)
