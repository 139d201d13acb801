import os
import signal

from queuety_pg import Queuety, current_job
from tests.support.journal import note, pass_gate

app = Queuety()
EFFECT = "INSERT INTO effect VALUES (%s)"


def mishap(payload, moment):
    if current_job().attempt > 1:
        return
    if payload.get(moment) == "raise":
        raise ValueError
    if payload.get(moment) == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if payload.get(moment) == "wait":
        note("waiting")
        pass_gate("main")


@app.handler("write", backoff=[0])
def write(payload):
    with current_job().transaction() as conn:
        conn.execute(EFFECT, [current_job().attempt])
        app.dispatch("follow_up", queue="elsewhere")
        mishap(payload, "inside")
    mishap(payload, "after")
    return "written"


@app.handler("write_async", backoff=[0])
async def write_async(payload):
    async with current_job().transaction() as conn:
        await conn.execute(EFFECT, [current_job().attempt])
        await app.adispatch("follow_up", queue="elsewhere")
        mishap(payload, "inside")
    mishap(payload, "after")
    return "written"
