"""A worker process, as its supervisor sees it."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from queuety_pg.supervisor.child_main import ChildConfig
from queuety_pg.worker import programs
from queuety_pg.worker.shared_state import (
    STAGE,
    TICKS,
    WORKER_ID,
    SharedState,
    Stage,
    new_descriptor,
)

_CHILD_MAIN = "queuety_pg.supervisor.child_main"


class ChildHandle:
    def __init__(self, config: ChildConfig) -> None:
        slots = config.options.concurrency
        shared_descriptor = new_descriptor(slots)
        self.shared = SharedState(slots, shared_descriptor)
        parent_pipe, self._parent_pipe = os.pipe()
        # It gets a new interpreter, because a fork would inherit our locks and connections.
        self._process = subprocess.Popen(
            [*interpreter(), "-m", _CHILD_MAIN, str(parent_pipe), str(shared_descriptor)],
            stdin=None if config.options.is_debugging else subprocess.DEVNULL,
            pass_fds=[parent_pipe, shared_descriptor, *config.metrics_files[config.number :][:1]],
        )
        os.close(parent_pipe)
        os.close(shared_descriptor)
        with suppress(BrokenPipeError):
            os.write(self._parent_pipe, msgspec.json.encode(config) + b"\n")

        self.pid = self._process.pid
        self.number = config.number
        self.needs_replacement = asyncio.Event()
        self.started_at = self._checked_at = time.monotonic()
        self.frozen_for = 0.0
        self.was_killed = False  # by the supervisor, so none of its jobs is a suspect
        self._ticks = 0

    @property
    def stage(self) -> Stage:
        return Stage(self.shared.header[STAGE])

    @property
    def worker_id(self) -> int:
        return self.shared.header[WORKER_ID]

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def check_progress(self, now: float) -> None:
        # Time for which the supervisor was itself stopped does not count.
        elapsed, self._checked_at = min(now - self._checked_at, 0.5), now
        ticks = self.shared.header[TICKS]
        self.frozen_for = self.frozen_for + elapsed if ticks and ticks == self._ticks else 0.0
        self._ticks = ticks

    def is_suspended(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        """Kills the programs that its handlers started too, so that none runs beside a retry."""
        self.was_killed = True
        descendants = programs.descendants_of(self.pid)
        self._process.kill()  # first, or its other jobs would see their programs die, and fail
        programs.kill(descendants)

    def kill_programs(self) -> bool:
        """For once it has exited. Returns whether any still ran that must not outlive it."""
        was_orderly = self.stage >= Stage.DONE and not self.shared.running()
        return not was_orderly and programs.kill_programs_of(self.pid)

    def exit_description(self) -> str:
        status = self._process.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def close(self) -> None:
        os.close(self._parent_pipe)


def interpreter() -> list[str]:
    """-P keeps a project's `queue.py` from our imports. It would hide us too, if we lie there."""
    return [sys.executable] if Path(__file__).parents[2] == Path.cwd() else [sys.executable, "-P"]
