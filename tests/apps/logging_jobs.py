"""Handlers that log from every place where a job's code can run. Each message names its place."""

import asyncio
import contextvars
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from queuety_pg import Job, Queuety, current_job
from tests.support.waiting import PATIENCE

log = logging.getLogger("shop")
app = Queuety(retry_backoff=[0])
pool = ThreadPoolExecutor(1)
next_job_runs, straggler_has_logged = threading.Event(), threading.Event()


def say(place):
    log.warning("from %s", place)


def on_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def middleware(job, next):
    say("middleware")
    return next(job)


@app.handler("sync", middleware=[middleware])
def sync(payload):
    job = current_job()
    if job.attempt == 1:
        raise ValueError("once more")
    say("the handler")
    on_a_thread(contextvars.copy_context().run, say, "a thread with the context")
    app.dispatch_sync("inline")


@app.handler("inline")
def inline(payload):
    say("dispatch_sync")


@app.handler("async")
async def async_(payload):
    async def task():
        say("a task")

    job = current_job()
    await asyncio.gather(task(), asyncio.to_thread(say, "to_thread"), job.astep("s", say, "astep"))


@app.handler("branch")
def branch(payload):
    on_a_thread(current_job().step, "s", say, "a step on a bare thread")


@app.handler("bare")
def bare(payload):
    on_a_thread(say, "a bare thread")
    pool.submit(say, "a pool").result()
    if (child := os.fork()) == 0:
        say("a forked process")
        os._exit(0)
    os.waitpid(child, 0)


@app.handler("extra")
def extra(payload):
    log.warning("from extra", extra={"job_id": "mine\n", "attempt": None})


@app.handler("leave")
def leave(payload):
    def straggle():
        next_job_runs.wait(PATIENCE)
        say("a straggler")
        straggler_has_logged.set()

    threading.Thread(target=contextvars.copy_context().run, args=[straggle]).start()


@app.handler("next")
def next_(payload):
    next_job_runs.set()
    straggler_has_logged.wait(PATIENCE)
    next_job_runs.clear()
    straggler_has_logged.clear()


@dataclass
class Doomed(Job, max_attempts=1):
    def handle(self):
        raise ValueError("no")

    def failed(self, exception):
        say("a hook")
