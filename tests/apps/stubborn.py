"""Handlers that overrun in every way, or take their process down."""

import asyncio
import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from queuety_pg import Job, current_job
from queuety_pg.middleware import Timeout
from tests.apps.basic import app
from tests.support.journal import VARIABLE, note

hoard = []


def python_loop():
    while True:
        pass


def sleep():
    time.sleep(600)


def silent_socket():
    near, _far = socket.socketpair()
    near.recv(1)


def gil():
    ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL for the length of a call


def catch_all():
    while True:
        with suppress(BaseException):
            for _ in range(100_000):
                time.sleep(0.01)


def swallow_and_return():
    with suppress(BaseException):
        python_loop()


def program():
    child = subprocess.Popen(["sleep", "600"])
    note("program", program=child.pid)
    child.wait()


@contextmanager
def first_attempt():
    """Holds a lock that only the end of this code, or of its process, lets go."""
    job = current_job()
    with Path(os.environ[VARIABLE]).with_name(f"lock-{job.id}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        note("started", id=job.id, attempt=job.attempt)
        yield job.attempt == 1


@app.handler("hang")
def hang(how):
    with first_attempt() as is_first:
        if is_first:
            globals()[how]()


@app.handler("hang_async")
async def hang_async(how):
    with first_attempt() as is_first:
        if is_first and how == "coroutine":
            await asyncio.Event().wait()
        elif is_first:
            sleep()


@app.handler("gated_async")
async def gated_async(payload):
    note("started", id=current_job().id)
    while not Path(os.environ[VARIABLE]).with_name("gate-main").exists():
        await asyncio.sleep(0.01)


def doze(payload=None):
    while True:
        time.sleep(0.01)


# These are in their loop from their first line, however short their limit. `hang` opens files on
# its way there, and beside busy threads it waits for the GIL after each system call.
app.register("spin", lambda payload: python_loop())
app.register("own_limit", doze, timeout=0.3)
app.register("wrapped", doze, middleware=[Timeout(0.4)])


@dataclass
class Limited(Job):
    timeout = 0.25

    def handle(self):
        doze()


@app.handler("hold_gil")
def hold_gil(seconds):
    note("started", id=current_job().id)
    ctypes.PyDLL(None).sleep(seconds)


@app.handler("hold_pool")
def hold_pool(seconds):
    note("started", id=current_job().id)
    with app.internals.connector.pool.connection():
        time.sleep(seconds)


@app.handler("poison")
def poison(payload):
    note("poison", id=current_job().id)
    os.kill(os.getpid(), signal.SIGKILL)


@app.handler("leak")
def leak(megabytes):
    hoard.append(b"x" * (megabytes * 2**20))
    note("ran", id=current_job().id)
