"""queuety-pg's handlers with steps. They join the plain ones, which older versions import too."""

from datetime import timedelta
from typing import Any

from benchmarks.drivers.protocol import add_to_tally, record_latency
from benchmarks.drivers.queuety_driver import app
from benchmarks.drivers.workflow import STEP_NAMES, add_one, async_add_one
from queuety_pg import current_job


@app.handler("five_steps")
def five_steps(payload: dict[str, Any]) -> int:
    job, number = current_job(), payload["number"]
    for name in STEP_NAMES:
        number = job.step(name, add_one, number)
    add_to_tally("SUCCEEDED")
    return number


@app.handler("async_five_steps")
async def async_five_steps(payload: dict[str, Any]) -> int:
    job, number = current_job(), payload["number"]
    for name in STEP_NAMES:
        number = await job.astep(name, async_add_one, number)
    add_to_tally("SUCCEEDED")
    return number


@app.handler("signalled")
def signalled(payload: dict[str, Any]) -> None:
    job = current_job()
    job.step("one", add_one, payload["number"])
    record_latency(job.receive("go"))


@app.handler("asleep")
def asleep(payload: dict[str, Any]) -> None:
    job = current_job()
    job.step("one", add_one, payload["number"])
    job.sleep("rest", timedelta(days=1))


@app.handler("many_steps", max_attempts=1)
def many_steps(payload: dict[str, Any]) -> int:
    job, number = current_job(), 0
    for position in range(payload["count"]):
        number = job.step(f"step {position}", add_one, number)
    return number


@app.handler("child")
def child(payload: dict[str, Any]) -> int:
    return 1


@app.handler("many_children", max_attempts=1)
def many_children(payload: dict[str, Any]) -> int:
    children = [app.prepare("child", {"n": n}) for n in range(payload["count"])]
    return sum(current_job().run("children", children))
