"""Handlers that start programs and threads in every way, and leave them running."""

import asyncio
import ctypes
import multiprocessing
import os
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path

import anyio.to_thread

from queuety_pg import Queuety, Snooze, current_job
from tests.support.journal import VARIABLE, note, pass_gate
from tests.support.processes import is_gone
from tests.support.waiting import until

app = Queuety()
threads = ThreadPoolExecutor(4)
SLEEP = ["sleep", "600"]


def orphan(run):
    """The shell ends at once, and leaves its child behind."""
    path = Path(os.environ[VARIABLE]).with_name(f"orphan-{current_job().id}")
    run(f"env -i sleep 600 & echo $! > {shlex.quote(str(path))}")
    return int(path.read_text())


def fork():
    if (pid := os.fork()) == 0:
        time.sleep(600)
    return pid


def process(method):
    child = multiprocessing.get_context(method).Process(target=time.sleep, args=[600])
    child.start()
    return child.pid


def on_a_thread():
    pids = []
    threading.Thread(target=lambda: pids.append(subprocess.Popen(SLEEP).pid)).start()
    return until(lambda: pids)[0]


WAYS = {
    "subprocess": lambda: subprocess.Popen(SLEEP, env={"PATH": os.defpath}).pid,
    "own group": lambda: subprocess.Popen(SLEEP, process_group=0).pid,
    "shell": lambda: orphan(lambda command: subprocess.run(command, shell=True)),
    "system": lambda: orphan(os.system),
    "posix_spawn": lambda: os.posix_spawnp("sleep", SLEEP, os.environ),
    "fork": fork,
    "multiprocessing": lambda: process("spawn"),
    "fork server": lambda: process("forkserver"),
    "thread": on_a_thread,
    "pool": lambda: threads.submit(subprocess.Popen, SLEEP).result().pid,
}
OTHER_WAYS = {
    "detached": lambda: subprocess.Popen(SLEEP, start_new_session=True).pid,
    "C": lambda: orphan(lambda command: ctypes.CDLL(None).system(command.encode())),
}


def remember(pid):
    job = current_job()
    note("program", id=job.id, program=pid)
    Path(os.environ[VARIABLE]).with_name(f"program-{job.id}").write_text(str(pid))


def is_program_gone():
    path = Path(os.environ[VARIABLE]).with_name(f"program-{current_job().id}")
    return is_gone(int(path.read_text()))


@app.on_startup
def start_helper():
    note("helper", program=subprocess.Popen(SLEEP).pid)


@app.handler("start", backoff=[0])
def start(payload):
    """Its retry returns whether the first attempt's program had ended."""
    if current_job().attempt > 1:
        return is_program_gone()
    remember(pid := (WAYS | OTHER_WAYS)[payload["how"]]())
    match payload["then"]:
        case "fail":
            raise ValueError("boom")
        case "snooze":
            raise Snooze(600)
        case "wait":
            os.waitpid(pid, 0)
        case "gate":
            pass_gate("main")


@app.handler("await_program", backoff=[0])
async def await_program(payload):
    if current_job().attempt > 1:
        return is_program_gone()
    program = await asyncio.create_subprocess_exec(*SLEEP)
    remember(program.pid)
    await program.wait()


@app.handler("await_thread", backoff=[0])
async def await_thread(payload):
    job = current_job()
    note("started", id=job.id, attempt=job.attempt)
    if job.attempt > 1:
        return
    has_started = threading.Event()

    def call():
        has_started.set()
        pass_gate(payload["gate"])
        note("call ended", id=job.id)

    if payload["how"] == "to_thread":
        await asyncio.to_thread(call)
    asyncio.get_running_loop().run_in_executor(None, call)
    until(has_started.is_set)
    raise ValueError("boom")


gathered = []


async def sibling(name):
    try:
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.1)
        gathered.append(name)


async def background():
    await asyncio.gather(sibling("a library's"))


async def fail():
    await asyncio.sleep(0.01)
    raise ValueError("boom")


@app.handler("gather", backoff=[0])
async def gather(payload):
    """Its retry returns the tasks that have ended."""
    if current_job().attempt > 1:
        return sorted(gathered)
    gather.background = asyncio.create_task(background())
    for first in asyncio.as_completed([sibling("as completed"), asyncio.sleep(0)]):
        await first
        await asyncio.gather(sibling("its own"), fail())


@app.handler("anyio_thread", backoff=[0])
async def anyio_thread(payload):
    """Its retry returns whether the call had ended."""
    if current_job().attempt > 1:
        return anyio_thread.has_ended

    def call():
        has_started.set()
        time.sleep(0.3)
        anyio_thread.has_ended = True

    anyio_thread.has_ended, has_started = False, threading.Event()
    waiting = asyncio.create_task(anyio.to_thread.run_sync(call))
    await asyncio.to_thread(has_started.wait)
    waiting.cancel()
    raise ValueError("boom")


@cache
def shared():
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    context = multiprocessing.get_context("fork")
    return ProcessPoolExecutor(1, context), context.Pool(1)


@app.handler("use_pools", backoff=[0])
def use_pools(payload):
    executor, pool = shared()
    note("pools", workers=[executor.submit(os.getpid).result(), pool.apply(os.getpid)])
    if current_job().attempt == 1:
        raise ValueError("boom")


def fork_and_leave(how):
    """Returns the child's exit status."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if how == "exit":
        sys.exit(7)
    if how == "raise":
        raise ValueError("in the child")


async def fork_async(how):
    return fork_and_leave(how)


async def fork_on_thread(how):
    return await asyncio.to_thread(fork_and_leave, how)


def fork_in_transaction(how):
    with current_job().transaction():
        return fork_and_leave(how)


def watch(job, next):
    try:
        return next(job)
    finally:
        note("middleware")


app.register("fork", fork_and_leave)
app.register("fork_in_transaction", fork_in_transaction)
app.register("fork_async", fork_async)
app.register("fork_on_thread", fork_on_thread)
app.register("fork_in_middleware", fork_and_leave, middleware=[watch])
app.register("fork_async_in_middleware", fork_async, middleware=[watch])
app.register("echo", lambda payload: note("ran", id=current_job().id))
