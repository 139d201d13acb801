"""A worker process, as its supervisor sees it."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import msgspec
import psutil

from queuety_pg.worker.board import PULSE, STAGE, WORKER_ID, Board, Stage
from queuety_pg.worker.child import Orders
from queuety_pg.worker.lifeline import kill_descendants


class WorkerProcess:
    def __init__(self, orders: Orders) -> None:
        slots = orders.options.concurrency
        board_descriptor = Board.new_descriptor(slots)
        self.board = Board(slots, board_descriptor)
        lifeline, self._lifeline = os.pipe()
        # A new interpreter: forking would copy the supervisor's threads' locks and connections.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "queuety_pg.worker.child", str(lifeline), str(board_descriptor)],
            stdin=subprocess.DEVNULL,
            pass_fds=[lifeline, board_descriptor],
        )
        os.close(lifeline)
        os.close(board_descriptor)
        with suppress(BrokenPipeError):
            os.write(self._lifeline, msgspec.json.encode(orders) + b"\n")

        self.pid = self._process.pid
        self.number = orders.number
        self.has_left_its_seat = asyncio.Event()
        self.born_at = self._looked_at = time.monotonic()
        self.frozen_for = 0.0
        self.was_killed = False  # by the supervisor, so none of its jobs is a suspect
        self._pulse = 0

    @property
    def stage(self) -> Stage:
        return Stage(self.board.header[STAGE])

    @property
    def worker_id(self) -> int:
        return self.board.header[WORKER_ID]

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def feel_pulse(self, now: float) -> None:
        # Time for which the supervisor was itself stopped does not count.
        elapsed, self._looked_at = min(now - self._looked_at, 0.5), now
        pulse = self.board.header[PULSE]
        self.frozen_for = self.frozen_for + elapsed if pulse and pulse == self._pulse else 0.0
        self._pulse = pulse

    def is_suspended(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        """Kills the programs that its handlers started too, lest they run beside a retry."""
        self.was_killed = True
        kill_descendants(self.pid)
        self._process.kill()

    def fate(self) -> str:
        status = self._process.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def close(self) -> None:
        os.close(self._lifeline)
