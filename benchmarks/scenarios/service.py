"""A multi-tenant service: producers dispatch one job at a time while two worker processes run.

drivers/service.py has the tenants, the failures and the pace. Producers that go flat out pause
while half a second's work is unfinished, so their rate is the highest that keeps the backlog level.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from benchmarks.arena import Arena
from benchmarks.contenders import GRAPHILE_TUNED, PGQUEUER, PROCRASTINATE, QUEUETY, Contender
from benchmarks.model import RATE, Figures, Scenario, Target, Trial, TrialError, figure, ratio
from benchmarks.scenarios.common import percentiles, work_in_sql

IDLE_TENANTS = 100_000
WORKERS = PRODUCERS = 2
WARM_UP_SECONDS, FLAT_OUT_SECONDS, HALF_RATE_SECONDS = 1.5, 4, 3
HOLD_MINUTES = 10
WAL, KEPT = "WAL bytes a job", "of the first minute's rate in the last"
AUTOVACUUMS = """
    SELECT autovacuum_count FROM pg_stat_user_tables WHERE relid = 'queuety.job'::regclass
"""


class Progress(NamedTuple):
    time: float
    dispatched: int
    succeeded: int
    wal: int

    def rate_since(self, earlier: "Progress") -> float:
        """A rate is sustained only if the producers and the workers both kept to it."""
        jobs = min(self.dispatched - earlier.dispatched, self.succeeded - earlier.succeeded)
        if jobs == 0:
            raise TrialError("No job got through in the time allowed.")
        return jobs / (self.time - earlier.time)

    def wal_since(self, earlier: "Progress") -> float:
        return (self.wal - earlier.wal) / (self.succeeded - earlier.succeeded)


def progress_after(arena: Arena, seconds: float) -> Progress:
    arena.let_run(seconds)
    wal = int(arena.value("SELECT pg_current_wal_insert_lsn() - '0/0'"))
    return Progress(time.monotonic(), arena.tally("DISPATCHED"), arena.tally("SUCCEEDED"), wal)


def idle_tenants(limits: str, arena: Arena) -> None:
    arena.drive("park", arena.scaled(IDLE_TENANTS), limits)
    if arena.contender is QUEUETY:
        work_in_sql(arena, "serve")  # Tenants that have long been idle have been seen by a claim.


@contextmanager
def working(arena: Arena, *flags: str) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(WORKERS):
            stack.enter_context(arena.worker(*flags))
        arena.drive("ping", 1)
        arena.latencies(1)
        yield


@contextmanager
def producing(arena: Arena, limits: str, rate: float = 0) -> Iterator[None]:
    """Producers that have begun to dispatch, at that rate between them or else flat out."""
    each = max(1, round(rate / PRODUCERS)) if rate else 0
    before = arena.tally("DISPATCHED")
    with ExitStack() as stack:
        for _ in range(PRODUCERS):
            stack.enter_context(
                arena.process(*arena.contender.driver, "produce", str(each), limits)
            )
        arena.wait_until(lambda: arena.tally("DISPATCHED") > before)
        yield


def wait_until_all_have_started(arena: Arena) -> None:
    arena.wait_until(lambda: arena.tally("STARTED") >= arena.tally("DISPATCHED"))


def serve(limits: str, arena: Arena) -> Figures:
    with working(arena):
        with producing(arena, limits):
            first = progress_after(arena, WARM_UP_SECONDS)
            last = progress_after(arena, FLAT_OUT_SECONDS)
        sustained = last.rate_since(first)
        wait_until_all_have_started(arena)

        with producing(arena, limits, sustained / 2):
            arena.let_run(WARM_UP_SECONDS / 2)
            skipped = len(arena.latencies(0))
            began = progress_after(arena, 0)
            ended = progress_after(arena, HALF_RATE_SECONDS)
        wait_until_all_have_started(arena)  # The slowest jobs count too.
        latencies = arena.latencies(0)[skipped:]
    if len(latencies) < 2:
        raise TrialError("Too few jobs started at half the rate to time them.")
    half = {"jobs/s at half": (ended.dispatched - began.dispatched) / (ended.time - began.time)}
    return {RATE: sustained, WAL: last.wal_since(first)} | half | percentiles(latencies)


def hold(arena: Arena) -> Figures:
    """Flat out, with finished jobs kept for a minute. --scale shortens the minutes too."""
    minute = max(1, arena.scaled(60))
    with working(arena, f"--retention-days={minute / 86_400}"), producing(arena, "limited"):
        marks = [progress_after(arena, WARM_UP_SECONDS)]
        marks += [progress_after(arena, minute) for _ in range(HOLD_MINUTES)]
        deleted = arena.tally("SUCCEEDED") - arena.value("SELECT count(*) FROM queuety.history")
    rates = [later.rate_since(earlier) for earlier, later in pairwise(marks)]
    return {
        RATE: marks[-1].rate_since(marks[0]),
        KEPT: rates[-1] / rates[0],
        WAL: marks[-1].wal_since(marks[0]),
        "autovacuums of the job table": arena.value(AUTOVACUUMS),
        "jobs deleted by retention": deleted,
        **{f"in minute {number}": rate for number, rate in enumerate(rates, start=1)},
    }


TEMPLATES = {limits: partial(idle_tenants, limits) for limits in ("limited", "plain")}


def trial(contender: Contender, limits: str, part: str) -> Trial:
    """Every contender has the failures, the retries and the idle tenants' delayed jobs."""
    name = f"service: {contender.title}; {part}"
    return Trial(name, partial(serve, limits), contender, TEMPLATES[limits])


WHOLE = trial(QUEUETY, "limited", "groups, order keys and the rate limit")
WITH_KEYS = [
    # A named queue lets later jobs pass one that waits for its retry, and one fetch into the local
    # queue may take several of its jobs, which then run at once.
    trial(GRAPHILE_TUNED, "limited", "keys as named queues, without strict order"),
    trial(PROCRASTINATE, "limited", "order keys as locks, and no other limit"),
]
BARE = trial(QUEUETY, "plain", "no limits or order")
BARE_PEERS = [trial(peer, "plain", "no limits or order") for peer in (GRAPHILE_TUNED, PGQUEUER)]
HOLD = Trial("the service for ten minutes", hold, template=TEMPLATES["limited"])

SCENARIOS = [
    Scenario(
        "service",
        [WHOLE, *WITH_KEYS],
        [Target("times the best peer that has keys", ratio(WHOLE, *WITH_KEYS), at_least=1)],
    ),
    Scenario(
        "plain-service",
        [BARE, *BARE_PEERS],
        [Target("times the best peer", ratio(BARE, *BARE_PEERS), at_least=1)],
    ),
    Scenario(
        "hold",
        [HOLD],
        [Target(f"share {KEPT}", figure(HOLD, KEPT), at_least=0.9)],
        only_when_named=True,
    ),
]
