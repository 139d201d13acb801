"""Jobs under limits, and the jobs behind them."""

from typing import Any

from benchmarks.arena import Arena
from benchmarks.model import RATE, Figures, Medians, Scenario, Target, Trial, figure, ratio
from benchmarks.scenarios.peers import PLAIN
from benchmarks.scenarios.steps import drain, load, slowest_start

HAS_STARTED = "SELECT status::text <> 'pending' FROM queuety_jobs WHERE id = %s"


def start_behind(arena: Arena, limited: range) -> Figures:
    """The first of the limited jobs closes the limit on the rest."""
    arena.settle()
    with arena.worker():
        arena.wait_until(lambda: arena.value(HAS_STARTED, limited[0]))
        return slowest_start(arena)


def start_behind_a_full_group(arena: Arena) -> Figures:
    group: dict[str, Any] = {
        "concurrency_group": "full",
        "concurrency_limit": 1,
        "payload": {"seconds": 120},
    }
    return start_behind(arena, load(arena, arena.scaled(100_000), "async_sleep", **group))


def start_behind_a_spent_window(arena: Arena) -> Figures:
    return start_behind(arena, load(arena, arena.scaled(100_000), rate_limit=1, rate_window=3600))


def drain_groups(arena: Arena) -> Figures:
    groups = arena.scaled(10_000)
    return drain(arena, load(arena, groups * 10, groups=groups, concurrency_limit=1))


def drain_groups_behind_a_long_one(arena: Arena) -> Figures:
    load(arena, arena.scaled(100_000), concurrency_group="long", concurrency_limit=1)
    return drain_groups(arena)


def share_of_the_group_target(medians: Medians) -> float:
    return medians[GROUPS][RATE] / min(5_000, medians[PLAIN][RATE] / 5)


CLOSED = {
    "concurrency limit": Trial("a free job behind a full group", start_behind_a_full_group),
    "rate limit": Trial("a free job behind a spent rate window", start_behind_a_spent_window),
}
GROUPS = Trial("10,000 groups of 10 jobs, limit 1", drain_groups)
LONG_GROUP = Trial("the same groups behind one of 100,000 jobs", drain_groups_behind_a_long_one)

SCENARIOS = [
    Scenario(
        "closed-limit",
        list(CLOSED.values()),
        [
            Target(f"ms to start behind a {limit}", figure(trial, "ms at worst"), at_most=50)
            for limit, trial in CLOSED.items()
        ],
    ),
    Scenario(
        "groups",
        [PLAIN, GROUPS, LONG_GROUP],
        [
            Target(
                "times the lower of 5,000 jobs/s and a fifth of the plain rate",
                share_of_the_group_target,
                at_least=1,
            ),
            Target("share kept behind the long group", ratio(LONG_GROUP, GROUPS), at_least=0.8),
        ],
    ),
]
