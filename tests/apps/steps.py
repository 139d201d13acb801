import asyncio
import itertools
import os
import signal
import time
from pathlib import Path

from queuety_pg import InvalidInput, Queuety, current_job
from queuety_pg.middleware import Timeout, UniqueJob
from tests.support.journal import VARIABLE, Journal, note, pass_gate
from tests.support.waiting import SHORT_LIMIT

app = Queuety()
app.register("echo", lambda payload: payload)


def noted(name, value=None):
    note("step", name=name, id=current_job().id)
    return value


@app.handler("approve")
def approve(payload):
    job = current_job()
    job.step("ask", noted, "ask")
    return job.receive("approval")


def die_once(place):
    if not Journal(Path(os.environ[VARIABLE]).parent).entries("died", place=place):
        note("died", place=place)
        os.kill(os.getpid(), signal.SIGKILL)


@app.handler("mortal", max_attempts=2, backoff=[0])
def mortal(payload):
    """Each crash comes after progress, so two attempts are enough for all of them."""

    def write(conn):
        conn.execute("INSERT INTO effect VALUES (1)")
        app.dispatch("echo", "from the transaction")
        die_once("in the transaction")

    job = current_job()
    job.step("first", noted, "first")
    job.transaction_step("write", write)
    die_once("after the transaction")
    return job.run("child", ("echo", "from the run"))


@app.handler("deployed")
def deployed(payload):
    job = current_job()
    before, after = (names.split() for names in os.environ["STEPS"].split("|"))
    values = {name: job.step(name, noted, name, os.environ["RELEASE"]) for name in before}
    job.sleep("night", 8 * 3600)
    return values | {name: job.step(name, noted, name, os.environ["RELEASE"]) for name in after}


def outlast_the_limit(payload):
    for n in range(6):
        current_job().step(f"pause {n}", time.sleep, SHORT_LIMIT / 4)


def dawdle(job, next):
    next(job)
    time.sleep(SHORT_LIMIT / 4)


app.register("long", outlast_the_limit, timeout=SHORT_LIMIT, max_attempts=1)
app.register(
    "long_in_middleware",
    outlast_the_limit,
    timeout=1.25 * SHORT_LIMIT,
    max_attempts=1,
    middleware=[dawdle, Timeout(SHORT_LIMIT)],
)


@app.handler("overrun", timeout=SHORT_LIMIT, max_attempts=2, backoff=[0])
def overrun(payload):
    def hang():
        noted("hang")
        pass_gate("never")

    current_job().step("first", noted, "first")
    current_job().step("hang", hang)


@app.handler("gated", max_attempts=1)
def gated(payload):
    def held():
        noted("held")
        pass_gate("main")
        return "value"

    return current_job().step("held", held)


@app.handler("unique", middleware=[UniqueJob()])
def unique(payload):
    if payload == "holder":
        return gated(payload)
    return current_job().receive("go")


@app.handler("many", max_attempts=1)
async def many(payload):
    async def number(n: int) -> int:
        ran.append(n)
        return n

    job, ran = current_job(), []
    values = await asyncio.gather(*(job.astep(f"n{n}", number, n) for n in range(payload)))
    note("ran", steps=len(ran))
    await job.areceive("go")
    return sum(values)


@app.handler("crowded", max_attempts=1)
async def crowded(payload):
    await asyncio.gather(*(current_job().areceive(f"n{n}") for n in range(payload)))


@app.handler("picky", max_attempts=1)
def picky(payload):
    try:
        return current_job().step("value", lambda: payload)
    except InvalidInput as error:
        return str(error)


@app.handler("branching", max_attempts=1)
async def branching(payload):
    async def busy():
        await asyncio.sleep(0.05)
        await job.astep("late", noted, "late")
        await job.areceive("second")
        await job.astep("last", noted, "last")

    job = current_job()
    async with asyncio.TaskGroup() as group:
        group.create_task(job.areceive("first"))
        group.create_task(busy())


@app.handler("hasty", max_attempts=1)
def hasty(payload):
    """Stores steps until it is cancelled, wherever that finds it."""
    for n in itertools.count():
        current_job().step(f"step {n}", int)
