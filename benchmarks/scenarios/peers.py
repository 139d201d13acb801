"""The scenarios that every contender takes part in."""

from functools import partial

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
from benchmarks.scenarios.common import DRAIN_JOBS, drain_template, load, ping


def noops(arena: Arena) -> None:
    arena.drive("dispatch", arena.scaled(round(DRAIN_JOBS * arena.contender.share)))


def async_noops(arena: Arena) -> None:
    load(arena, arena.scaled(DRAIN_JOBS), "async_noop")


def dispatch_in_bulk(arena: Arena, kind: str | None = None) -> Figures:
    count = arena.scaled(10_000 if arena.contender is PROCRASTINATE else 50_000)
    return {RATE: count / float(arena.drive("dispatch", count, *([kind] if kind else [])))}


def wake_from_idle(arena: Arena) -> Figures:
    with arena.idle_worker():
        return ping(arena, 200)


PLAIN = Trial("drain: queuety-pg, sync handler", drain_template, template=noops)
ASYNC = Trial("drain: queuety-pg, async handler", drain_template, template=async_noops)
_drains = {peer: Trial(f"drain: {peer.title}", drain_template, peer, noops) for peer in PEERS}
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
_kinds = {
    kind: Trial(f"bulk dispatch: queuety-pg, {kind} jobs", partial(dispatch_in_bulk, kind=kind))
    for kind in ("unique", "grouped", "ordered")
}
BULK = Scenario(
    "bulk",
    [*_kinds.values(), *_bulk],
    [
        Target("times the best peer", ratio(*_bulk), at_least=1.5),
        *(
            Target(f"{kind}: share of plain dispatch", ratio(trial, _bulk[0]), at_least=0.5)
            for kind, trial in _kinds.items()
        ),
    ],
)

_wakes = {each: Trial(f"wake-up: {each.title}", wake_from_idle, each) for each in _libraries}
USUAL_WAKE_UP = _wakes[QUEUETY]
WAKE_UP = Scenario(
    "wake-up",
    list(_wakes.values()),
    [
        Target(
            f"{percentile} over PgQueuer's",
            ratio(USUAL_WAKE_UP, _wakes[PGQUEUER], unit=f"ms {percentile}"),
            at_most=1,
        )
        for percentile in ("p50", "p99")
    ],
)

SCENARIOS = [DRAIN, BULK, WAKE_UP]
