"""The scenarios that every contender takes part in."""

import statistics

from benchmarks.arena import Arena
from benchmarks.contenders import (
    GRAPHILE_DEEP,
    GRAPHILE_TUNED,
    PEERS,
    PGQUEUER,
    PROCRASTINATE,
    QUEUETY,
)
from benchmarks.model import MEMORY, RATE, Figures, Scenario, Target, Trial, figure, ratio
from benchmarks.scenarios.steps import DRAIN_JOBS, drain, load

WARM_UP_PINGS = 10


def drain_noops(arena: Arena) -> Figures:
    arena.drive("dispatch", arena.scaled(round(DRAIN_JOBS * arena.contender.share)))
    return drain(arena, arena.unfinished_ids())


def drain_async_noops(arena: Arena) -> Figures:
    return drain(arena, load(arena, arena.scaled(DRAIN_JOBS), "async_noop"))


def dispatch_in_bulk(arena: Arena) -> Figures:
    count = arena.scaled(10_000 if arena.contender is PROCRASTINATE else 100_000)
    return {RATE: count / float(arena.drive("dispatch", count)), "jobs": count}


def wake_from_idle(arena: Arena) -> Figures:
    count = WARM_UP_PINGS + max(20, arena.scaled(200))
    with arena.idle_worker():
        arena.drive("ping", count)
        latencies = arena.latencies(count)[WARM_UP_PINGS:]
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return {"ms p50": percentiles[49], "ms p99": percentiles[98]}


PLAIN = Trial("drain: queuety-pg, sync handler", drain_noops)
ASYNC = Trial("drain: queuety-pg, async handler", drain_async_noops)
_drains = {peer: Trial(f"drain: {peer.title}", drain_noops, peer) for peer in PEERS}
_leads = {PGQUEUER: 3, GRAPHILE_TUNED: 1.5, GRAPHILE_DEEP: 1.5}


def drain_targets(kind: str, ours: Trial) -> list[Target]:
    speed = [
        Target(f"{kind}: times {peer.title}", ratio(ours, _drains[peer]), at_least=lead)
        for peer, lead in _leads.items()
    ]
    return [*speed, Target(f"{kind}: MB in the largest process", figure(ours, MEMORY), at_most=100)]


DRAIN = Scenario(
    "drain",
    [PLAIN, ASYNC, *_drains.values()],
    [*drain_targets("sync", PLAIN), *drain_targets("async", ASYNC)],
)

# Graphile Worker's entries dispatch alike and wake alike, so one stands for them all.
_libraries = (QUEUETY, PGQUEUER, GRAPHILE_TUNED, PROCRASTINATE)

_bulk = [Trial(f"bulk dispatch: {each.title}", dispatch_in_bulk, each) for each in _libraries]
BULK = Scenario("bulk", _bulk, [Target("times the best peer", ratio(*_bulk), at_least=1.5)])

_wakes = {each: Trial(f"wake-up: {each.title}", wake_from_idle, each) for each in _libraries}
WAKE_UP = Scenario(
    "wake-up",
    list(_wakes.values()),
    [
        Target(
            f"{percentile} over PgQueuer's",
            ratio(_wakes[QUEUETY], _wakes[PGQUEUER], unit=f"ms {percentile}"),
            at_most=1,
        )
        for percentile in ("p50", "p99")
    ],
)

SCENARIOS = [DRAIN, BULK, WAKE_UP]
