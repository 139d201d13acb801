"""An app that uses every feature of the release."""

from dataclasses import dataclass
from datetime import date
from importlib import metadata

import queuety_pg
from queuety_pg import Bury, Job, Queuety, current_job
from queuety_pg.middleware import RateLimited, ThrottlesExceptions, WithoutOverlapping
from tests.support.journal import note, pass_gate

app = Queuety(retry_backoff=[0])
app.schedule("declared", "echo", cron="0 0 1 1 *", timezone="Europe/Berlin")


@app.handler("echo")
def echo(payload):
    note("ran", id=current_job().id, package=queuety_pg.__file__)
    return payload


@app.handler("echo_async")
async def echo_async(payload):
    return echo(payload)


@app.handler("flaky")
def flaky(payload):
    if current_job().attempt == 1:
        raise ValueError("the first attempt always fails")
    return echo(payload)


@app.handler("transactional")
def transactional(payload):
    with current_job().transaction():
        app.dispatch("echo")
        echo(payload)


@app.handler("gated")
def gated(payload):
    current_job().progress("at the gate")
    pass_gate("main")
    return echo(payload)


app.register("exclusive", gated, middleware=[WithoutOverlapping("key")])
app.register("wrapped", echo, middleware=[RateLimited(10**6, 1), ThrottlesExceptions()])
if metadata.version("queuety-pg") != "0.1.0":
    app.register("new_in_the_next_release", echo, queue="routed")


@dataclass
class Invoice(Job):
    due: date

    def handle(self):
        echo(None)
        if current_job().attempt == 1:
            raise Bury("no such customer")
        return self.due.year

    def failed(self, exception):
        note("failed", due=str(self.due), error=str(exception))


class Alert:
    def handle(self, job, exception):
        note("caught", job=repr(job))
