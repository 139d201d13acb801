"""Running an example's programs as its reader would."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import httpx
from psycopg.conninfo import conninfo_to_dict

from tests.support.waiting import PATIENCE, until


def database_url(dsn):
    options = conninfo_to_dict(dsn)
    return f"postgresql:///{options.pop('dbname')}?{urlencode(options)}"


@contextmanager
def running(folder, *arguments):
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(folder, *arguments):
    """Yields a client of the web server that these arguments start, with {port} filled in."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def answers():
        assert server.poll() is None, "the server has exited"
        with suppress(httpx.ConnectError):
            return client.get("/")

    with (
        running(folder, *(argument.format(port=port) for argument in arguments)) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False
        ) as client,
    ):
        until(answers)
        yield client
