"""The real `queuety-pg` command, as a subprocess."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tests.support.fork_server import ROOT, Fork
from tests.support.waiting import PATIENCE, until

COMMAND = [sys.executable, "-m", "queuety_pg"]


def run_module(module, *arguments, status=0, cwd=ROOT, input=None, **environment):
    """Runs `python -m module` to its end."""
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = streams = [Path(folder, name) for name in ("in", "out", "error")]
        stdin.write_text(input or "")
        process = Fork(module, arguments, cwd, os.environ | environment, streams)
        try:
            process.wait(3 * PATIENCE)
        finally:
            process.send_signal(signal.SIGKILL)
        done = subprocess.CompletedProcess(
            arguments, process.returncode, stdout.read_text(), stderr.read_text()
        )
    assert done.returncode == status, done.stdout + done.stderr
    return done


run_command = partial(run_module, "queuety_pg")


class WorkerProcess:
    """A supervisor and its children, in a process group of their own.

    A test of how the command starts passes a `launcher`, such as COMMAND. Others get a `Fork`.
    """

    def __init__(self, arguments, log_path, cwd=ROOT, launcher=None, **environment):
        self._log_path = log_path
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        with log_path.open("w") as log:
            if launcher is None:
                streams = [os.devnull, log_path, log_path]
                self.process = Fork("queuety_pg", arguments, cwd, environment, streams)
            else:
                self.process = subprocess.Popen(
                    [*launcher, *map(str, arguments)],
                    cwd=cwd,
                    env=environment,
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
