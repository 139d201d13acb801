"""`migrate` from the oldest supported release, with a long backlog of limited jobs."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from benchmarks.arena import Arena
from benchmarks.contenders import RELEASE
from benchmarks.model import RATE, Figures, Scenario, Target, Trial, TrialError, figure, ratio
from benchmarks.scenarios.common import load
from benchmarks.scenarios.features import GROUPS

JOBS, JOBS_PER_GROUP = 1_000_000, 10
WATCHED_SECONDS, SAMPLE_SECONDS = 15, 0.5
NEAR_FULL_SPEED = 0.8
LOCKED, RAMP = "s of locks", "s to full speed"

# The installer takes this lock before any other, and keeps them all until it commits.
IS_INSTALLING = """
    SELECT EXISTS (
        SELECT FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND (classid, objid) = (1903519097, 1))
"""


def limited_jobs(arena: Arena) -> None:
    groups = arena.scaled(JOBS // JOBS_PER_GROUP)
    load(arena, groups * JOBS_PER_GROUP, deal=("concurrency_group", groups), concurrency_limit=1)


def migrate(arena: Arena) -> Figures:
    """The time of the locks runs from the last look before them to the first look after."""
    looks = []
    with ThreadPoolExecutor(1) as pool:
        began = time.monotonic()
        command = pool.submit(arena.run, *arena.contender.install)
        while not command.done():
            looks.append((time.monotonic(), arena.value(IS_INSTALLING)))
            time.sleep(0.005)
        command.result()
    looks.append((time.monotonic(), False))
    locked = sum(end - start for (start, was), (end, now) in pairwise(looks) if was or now)
    if not locked:
        raise TrialError("migrate was never seen to hold its lock.")
    return {LOCKED: locked, "s in all": time.monotonic() - began}


def gather_speed(arena: Arena) -> Figures:
    """Full speed is the rate in the last third of the watch. The time includes start-up."""
    total = arena.scaled(JOBS // JOBS_PER_GROUP) * JOBS_PER_GROUP
    with arena.worker():
        began, samples = time.monotonic(), [(0.0, 0)]
        while samples[-1][0] < WATCHED_SECONDS and samples[-1][1] < total:
            arena.let_run(SAMPLE_SECONDS)
            seconds = time.monotonic() - began
            samples.append((seconds, arena.value("SELECT count(*) FROM queuety.history")))

    def rate(first: tuple[float, int], last: tuple[float, int]) -> float:
        return (last[1] - first[1]) / (last[0] - first[0])

    full_speed = rate(samples[(len(samples) - 1) * 2 // 3], samples[-1])
    if not full_speed:
        raise TrialError(f"The jobs were not draining {WATCHED_SECONDS} s after the upgrade.")
    fast = (pair for pair in pairwise(samples) if rate(*pair) >= NEAR_FULL_SPEED * full_speed)
    return {RAMP: next(fast)[0][0], RATE: full_speed}


UPGRADE = Trial(
    "1,000,000 jobs in 100,000 groups, from 0.1.0",
    lambda arena: migrate(arena) | gather_speed(arena),
    template=limited_jobs,
    installer=RELEASE,
)

SCENARIOS = [
    Scenario(
        "upgrade",
        [GROUPS, UPGRADE],
        [
            Target("seconds that migrate holds its locks", figure(UPGRADE, LOCKED), at_most=1),
            # A drain that was still slow when the watch ended would otherwise pass for full speed.
            Target(
                "its full speed, over that of 1,000 groups", ratio(UPGRADE, GROUPS), at_least=0.5
            ),
        ],
    )
]
