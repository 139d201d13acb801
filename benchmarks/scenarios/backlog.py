"""Draining beside a great many other rows, live or dead."""

import psycopg

from benchmarks.arena import Arena
from benchmarks.model import MEMORY, RATE, Figures, Scenario, Target, Trial, figure, ratio
from benchmarks.scenarios.common import DRAIN_JOBS, drain, load
from benchmarks.scenarios.peers import PLAIN


def many_pending(arena: Arena) -> None:
    load(arena, arena.scaled(2_000_000))


def many_finished(arena: Arena) -> None:
    ids = load(arena, arena.scaled(2_000_000))
    with arena.worker():
        arena.wait_until_finished(ids)


def many_delayed(arena: Arena) -> None:
    load(arena, arena.scaled(1_000_000), priority=2, delay=86_400)


def drain_the_oldest(arena: Arena) -> Figures:
    return drain(arena, arena.unfinished_ids()[: arena.scaled(DRAIN_JOBS)])


def drain_new_jobs(arena: Arena) -> Figures:
    return drain(arena, load(arena, arena.scaled(DRAIN_JOBS)))


def drain_under_an_old_snapshot(arena: Arena) -> Figures:
    ids = load(arena, arena.scaled(500_000))
    last_fifth = len(ids) * 4 // 5
    arena.settle()
    with psycopg.connect(arena.dsn) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")  # Takes the snapshot.
        with arena.worker() as worker:
            arena.wait_until_finished(ids[:last_fifth])
            rate = arena.drain_rate(ids[last_fifth:])
            return {RATE: rate, MEMORY: worker.peak_megabytes}


def backlog(name: str, trial: Trial) -> Scenario:
    return Scenario(
        name,
        [PLAIN, trial],
        [
            Target("share of the plain rate", ratio(trial, PLAIN), at_least=0.8),
            Target("MB in the largest process", figure(trial, MEMORY), at_most=100),
            Target("memory over the plain drain's", ratio(trial, PLAIN, unit=MEMORY), at_most=1.2),
        ],
    )


SNAPSHOT = Trial("last fifth of 500,000 under an old snapshot", drain_under_an_old_snapshot)

SCENARIOS = [
    backlog("pending", Trial("2,000,000 pending", drain_the_oldest, template=many_pending)),
    backlog("finished", Trial("2,000,000 finished", drain_new_jobs, template=many_finished)),
    backlog(
        "delayed",
        Trial("1,000,000 delayed at a higher priority", drain_new_jobs, template=many_delayed),
    ),
    Scenario(
        "snapshot",
        [PLAIN, SNAPSHOT],
        [Target("share of the plain rate", ratio(SNAPSHOT, PLAIN), at_least=0.7)],
    ),
]
