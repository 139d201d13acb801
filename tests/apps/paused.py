"""A breakpoint in each kind of code that a worker runs."""

import os
from dataclasses import dataclass

from queuety_pg import Job, Queuety, current_job
from queuety_pg.middleware import Timeout
from tests.support.journal import note

app = Queuety()
app.register("quick", lambda payload: None)


@app.handler("sync", timeout=0.1)
def sync(x):
    note("started")
    breakpoint()
    return x


@app.handler("async")
async def on_loop(x):
    note("started")
    breakpoint()
    return x


def pausing(job, next):
    x = job.payload
    breakpoint()
    return next(job) or x


app.register("wrapped", lambda payload: None, middleware=[Timeout(0.1), pausing])


@app.handler("long pause", timeout=0.1, middleware=[Timeout(0.1)])
def long_pause(x):
    note("started")
    with current_job().transaction():
        breakpoint()


@dataclass
class Doomed(Job):
    x: int
    tries = 1

    def handle(self):
        x = self.x
        breakpoint()
        raise ValueError(x)

    def failed(self, error):
        x = self.x + 1
        breakpoint()
        note("failed", x=x)


if os.environ.get("PAUSE_IN_HOOKS"):

    @app.on_startup
    def start():
        x = "up"
        breakpoint()
        note("hook", x=x)

    @app.on_shutdown
    async def stop():
        x = "down"
        breakpoint()
        note("hook", x=x)
