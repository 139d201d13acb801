"""How fully limits are used, and how soon a job starts behind one that is closed."""

from typing import Any

from benchmarks.arena import Arena
from benchmarks.model import Figures, Scenario, Target, Trial, figure
from benchmarks.scenarios.common import load, slowest_start

HAS_STARTED = "SELECT status::text <> 'pending' FROM queuety_jobs WHERE id = %s"

# The time that handlers ran, as a share of what eight places could have held.
PLACES = 8
PLACES_USED = """
    SELECT sum(run_microseconds)::float8 / 1e6 / %s
        / extract(epoch FROM max(finished_at) - min(started_at))::float8
    FROM queuety.history
"""
# Each claim but those of the first window had to wait for an earlier one to leave the window.
WINDOW_USED = """
    SELECT (count(*) - %s) / %s::float8
        / extract(epoch FROM max(started_at) - min(started_at))::float8
    FROM queuety.history
"""
USED = "of the limit used"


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


def work_with_four_processes(arena: Arena, **limit: Any) -> None:
    arena.conn.execute("SELECT queuety_pause('default')")
    ids = load(arena, 400, "sleep", payload={"seconds": 0.1}, **limit)
    with arena.worker("--workers=4"):
        arena.wait_until(lambda: arena.value("SELECT count(asleep_since) FROM queuety.worker") == 4)
        arena.conn.execute("SELECT queuety_resume('default')")
        arena.wait_until_finished(ids)


def use_of_a_group(arena: Arena) -> Figures:
    work_with_four_processes(arena, concurrency_group="shared", concurrency_limit=PLACES)
    return {USED: arena.value(PLACES_USED, PLACES)}


def use_of_a_budget(arena: Arena) -> Figures:
    arena.value("SELECT queuety_set_budget(%s, queue => 'default')", 2 * PLACES)
    work_with_four_processes(arena, cost_units=2)
    return {USED: arena.value(PLACES_USED, PLACES)}


def use_of_a_window(arena: Arena) -> Figures:
    work_with_four_processes(arena, rate_limit=40, rate_window=0.5)
    return {USED: arena.value(WINDOW_USED, 40, 40 / 0.5)}


CLOSED = {
    "concurrency limit": Trial("a free job behind a full group", start_behind_a_full_group),
    "rate limit": Trial("a free job behind a spent rate window", start_behind_a_spent_window),
}
USES = [
    Trial("100 ms jobs in a group of 8", use_of_a_group),
    Trial("100 ms jobs in a budget for 8", use_of_a_budget),
    Trial("100 ms jobs at 40 in 0.5 s", use_of_a_window),
]

SCENARIOS = [
    Scenario(
        "limit-use",
        USES,
        [Target(f"share used, {trial.name}", figure(trial, USED), at_least=0.9) for trial in USES],
    ),
    Scenario(
        "closed-limit",
        list(CLOSED.values()),
        [
            Target(f"ms to start behind a {limit}", figure(trial, "ms at worst"), at_most=50)
            for limit, trial in CLOSED.items()
        ],
    ),
]
