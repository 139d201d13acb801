"""Runs `python -m MODULE` in a fork of a process that has done the slow imports already.

They are most of what a command costs, and the tests run hundreds of commands. The worker processes
that a supervisor starts are new interpreters, as they always are.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

from tests.support.waiting import PATIENCE, until

ROOT = Path(__file__).parents[2]
DEPENDENCIES = ("click", "cronsim", "msgspec", "platformdirs", "psutil", "psycopg", "psycopg_pool")
PACKAGE = ("queuety_pg.cli", "queuety_pg.supervisor.supervisor")
_asking = threading.Lock()


class Fork:
    """Like a Popen that leads a new session. `streams` are paths for stdin, stdout and stderr.

    Of the variables that Python reads when it starts, only PYTHONPATH has an effect.
    """

    def __init__(self, module, arguments, cwd, environment, streams):
        self.returncode = None
        # From another folder, the name may stand for another copy, such as an old release.
        is_our_command = module == "queuety_pg" and Path(cwd) == ROOT
        self._server = _server(DEPENDENCIES + PACKAGE if is_our_command else DEPENDENCIES)
        self.pid = self._ask(
            module=module,
            arguments=[str(argument) for argument in arguments],
            cwd=str(cwd),
            environment={name: str(value) for name, value in environment.items()},
            streams=[str(path) for path in streams],
        )

    def poll(self):
        if self.returncode is None:
            self.returncode = self._ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=PATIENCE):
        until(lambda: self.poll() is not None, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def _ask(self, **request):
        with _asking:
            print(json.dumps(request), file=self._server.stdin, flush=True)
            return json.loads(self._server.stdout.readline())


@cache
def _server(modules):
    server = subprocess.Popen(
        [sys.executable, "-m", __name__, *modules],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)  # The end of its input ends it.
    return server


def _serve(modules):
    """Returns only in a fork, with the request that it was made for."""
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # A collection in a fork would otherwise copy all these pages.
    with open(0, closefd=False) as requests:
        for request in map(json.loads, requests):
            if "poll" in request:
                has_ended, status = os.waitpid(request["poll"], os.WNOHANG)
                _reply(os.waitstatus_to_exitcode(status) if has_ended else None)
            elif os.fork() == 0:
                os.setsid()  # before the reply, since the caller may signal the group at once
                _reply(os.getpid())
                return request
    sys.exit()


def _reply(value):
    os.write(1, f"{json.dumps(value)}\n".encode())


def _become(module, arguments, cwd, environment, streams):
    for number, (path, mode) in enumerate(zip(streams, "raa", strict=True)):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    # The first entry is the server's own folder.
    sys.path[:1] = [cwd, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = ["-m", *arguments]
    sys.orig_argv = [sys.executable, "-m", module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become(**_serve(sys.argv[1:]))
