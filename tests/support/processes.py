"""The real `queuety-pg` command, as a subprocess."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import PATIENCE, until

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "queuety_pg"]


def run_command(*arguments, status=0, cwd=ROOT, input=None, **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        input=input,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


class WorkerProcess:
    """A supervisor and its children, in a process group of their own."""

    def __init__(self, arguments, log_path, cwd=ROOT, launcher=COMMAND, **environment):
        self._log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*launcher, *map(str, arguments)],
                cwd=cwd,
                env=os.environ | {name: str(value) for name, value in environment.items()},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text):
        until(lambda: text in self.log)

    def children(self):
        return psutil.Process(self.pid).children()

    def signal(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        os.killpg(self.pid, number)

    def wait(self):
        return self.process.wait(PATIENCE)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        with suppress(ProcessLookupError):
            self.signal_all(signal.SIGKILL)
        self.process.wait()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
