"""A contender's worker or producer, with any processes that it starts, watched from outside."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.contenders import ROOT
from benchmarks.model import TrialError

MEMORY_INTERVAL = 0.25


class Worker:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.peak_megabytes = 0.0  # The resident memory of its largest process.
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, env=environment, cwd=ROOT, stdout=output, stderr=output, process_group=0
            )
        self.pid = self._process.pid
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch_memory)
        self._watcher.start()

    def require_running(self) -> None:
        if (status := self._process.poll()) is not None:
            raise TrialError(f"A process exited with {status}:\n{self._log.read_text()[-2000:]}")

    def cpu_seconds(self) -> float:
        times = [process.cpu_times() for process in self._family()]
        return sum(spent.user + spent.system for spent in times)

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        for _ in range(2):  # The second signal abandons jobs that are still running.
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=2)
                return
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _family(self) -> list[psutil.Process]:
        leader = psutil.Process(self._process.pid)
        return [leader, *leader.children(recursive=True)]

    def _watch_memory(self) -> None:
        while not self._stopping.is_set():
            with suppress(psutil.NoSuchProcess):
                largest = max(process.memory_info().rss for process in self._family())
                self.peak_megabytes = max(self.peak_megabytes, largest / 1e6)
            self._stopping.wait(MEMORY_INTERVAL)
