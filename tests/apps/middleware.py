import asyncio
from dataclasses import dataclass

from queuety_pg import Job, Queuety, current_job
from queuety_pg.middleware import RateLimited, ThrottlesExceptions, UniqueJob, WithoutOverlapping
from tests.support.journal import note, pass_gate


class Trace:
    def __init__(self, name):
        self.name = name

    def handle(self, job, next):
        note("layer", id=current_job().id, name=f"{self.name} in")
        next(job)
        note("layer", id=current_job().id, name=f"{self.name} out")


async def traced_async(job, next):
    note("layer", id=current_job().id, name="async in")
    await next(job)
    note("layer", id=current_job().id, name="async out")


app = Queuety(middleware=[Trace("app")])

KINDS = {
    "layers": lambda: [Trace("first"), traced_async, Trace("last")],
    "skip": lambda: [lambda job, next: None],
    "rate": lambda: [RateLimited(max=2, window=600)],
    "throttle": lambda: [ThrottlesExceptions(max_attempts=2, decay_minutes=10)],
    "overlap": lambda: [WithoutOverlapping("account", release_after=600)],
    "unique": lambda: [UniqueJob("account")],
}


@dataclass
class Wrapped(Job):
    kind: str
    gate: str | None = None
    fails: bool = False

    def middleware(self):
        return KINDS[self.kind]()

    def handle(self):
        note("started", id=current_job().id)
        if self.gate:
            pass_gate(self.gate)
        note("ended", id=current_job().id)
        if self.fails:
            raise ConnectionError
        return "done"


class WrappedAsync(Wrapped):
    async def handle(self):
        return await asyncio.to_thread(super().handle)


@app.handler("plain", middleware=[Trace("own")])
async def plain(payload):
    return payload
