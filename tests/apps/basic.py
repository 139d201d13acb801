import asyncio
import time

from queuety_pg import Bury, Queuety, Snooze, current_job
from tests.support.journal import note, pass_gate

app = Queuety()


@app.handler("noop")
def noop(payload):
    pass


@app.handler("echo")
def echo(payload):
    job = current_job()
    note("ran", id=job.id, payload=payload, attempt=job.attempt, queue=job.queue)
    return payload


@app.handler("echo_async")
async def echo_async(payload):
    await asyncio.sleep(0)
    return echo(payload)


@app.handler("gated")
def gated(payload):
    note("started", id=current_job().id, attempt=current_job().attempt)
    pass_gate(payload.get("gate", "main"))
    note("ended", id=current_job().id)


@app.handler("sleep")
def sleep(payload):
    note("started", id=current_job().id)
    time.sleep(payload["seconds"])
    note("ended", id=current_job().id)


@app.handler("fail")
def fail(payload):
    note("ran", id=current_job().id, attempt=current_job().attempt)
    if current_job().attempt <= payload.get("times", 10**9):
        raise ValueError(payload.get("message", "boom"))


@app.handler("snooze")
def snooze(payload):
    note("ran", id=current_job().id, attempt=current_job().attempt)
    raise Snooze(payload["seconds"])


@app.handler("bury")
def bury(payload):
    raise Bury("no such customer")


@app.handler("send_email", queue="emails", priority=2, max_attempts=5, backoff="linear")
def send_email(payload):
    raise ConnectionError("the mail server is down")


class Resize:
    def config(self):
        return {"max_attempts": 7}

    def handle(self, payload):
        return payload["width"] // 2


class ResizeAsync:
    async def handle(self, payload):
        return payload["width"] // 2


app.register("resize", Resize)
app.register("resize_async", ResizeAsync)


@app.handler("count")
def count(payload):
    for done in range(1000):
        if done == 500:
            pass_gate("main")
        current_job().progress({"done": done})


@app.handler("gated_by_attempt")
def gated_by_attempt(payload):
    gated({"gate": current_job().attempt})
    return current_job().attempt
