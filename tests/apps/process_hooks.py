import asyncio
import os

from queuety_pg import Queuety
from tests.support.journal import note, pass_gate


def outermost(job, next):
    note("middleware", handler=job.handler)
    return next(job)


app = Queuety(middleware=[outermost])


@app.on_startup
def open_files():
    asyncio.run(asyncio.sleep(0))  # sync code may assume that it is off the event loop
    note("hook", name="sync start")
    if os.environ.get("FAIL_AT_START"):
        raise ConnectionError("the vault is sealed")


@app.on_startup
async def open_client():
    note("hook", name="async start", loop=id(asyncio.get_running_loop()))


@app.on_shutdown
async def close_client():
    note("hook", name="async stop", loop=id(asyncio.get_running_loop()))


@app.on_shutdown
def close_badly():
    note("hook", name="sync stop")
    raise OSError("could not close")


@app.handler("use_client")
async def use_client(payload):
    note("hook", name="job", loop=id(asyncio.get_running_loop()))


@app.handler("gated")
def gated(payload):
    note("started")
    pass_gate("main")
    note("hook", name="job")
