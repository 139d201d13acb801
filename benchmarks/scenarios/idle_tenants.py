"""Plain jobs beside a great many groups, windows or order keys that cannot run."""

from collections.abc import Callable

from benchmarks.arena import Arena
from benchmarks.model import RATE, Figures, Scenario, Target, Trial, TrialError, ratio
from benchmarks.scenarios.common import DRAIN_JOBS, load, ping, work_in_sql
from benchmarks.scenarios.peers import PLAIN, USUAL_WAKE_UP, noops

TENANTS = 200_000
DAY = 86_400


def delayed_groups(arena: Arena, count: int) -> None:
    load(arena, count, deal=("concurrency_group", count), concurrency_limit=1, delay=DAY)
    work_in_sql(arena, "noop")


def spent_windows(arena: Arena, count: int) -> None:
    """Each window lets its first job through, and holds back its second."""
    load(arena, 2 * count, deal=("rate_key", count), rate_limit=1, rate_window=DAY)
    work_in_sql(arena, "noop")


def held_keys(arena: Arena, count: int) -> None:
    """Each key's first job is buried, and holds back its second."""
    load(arena, 2 * count, deal=("order_key", count))
    work_in_sql(arena, "noop", outcome="buried")


def drain_and_then_wake(arena: Arena) -> Figures:
    ids = arena.unfinished_ids()[-arena.scaled(DRAIN_JOBS) :]
    with arena.worker():
        rate = arena.drain_rate(ids)
        arena.wait_until_finished(ids)
        arena.conn.execute("VACUUM queuety.job")  # The usual wake-up has no dead rows to pass.
        return {RATE: rate} | ping(arena, 100)


def beside(name: str, make_idle: Callable[[Arena, int], None]) -> Trial:
    def template(arena: Arena) -> None:
        count = arena.scaled(TENANTS)
        make_idle(arena, count)
        if (waiting := arena.value("SELECT count(*) FROM queuety.job")) != count:
            raise TrialError(f"{waiting:,} jobs wait, and there should be {count:,}.")
        noops(arena)

    return Trial(f"beside {TENANTS:,} {name}", drain_and_then_wake, template=template)


TRIALS = [
    beside("delayed groups", delayed_groups),
    beside("spent windows", spent_windows),
    beside("held order keys", held_keys),
]

SCENARIOS = [
    Scenario(
        "idle-tenants",
        [PLAIN, USUAL_WAKE_UP, *TRIALS],
        [
            target
            for trial in TRIALS
            for target in (
                Target(f"share of the plain rate {trial.name}", ratio(trial, PLAIN), at_least=0.85),
                Target(
                    f"wake-up p50 over the usual {trial.name}",
                    ratio(trial, USUAL_WAKE_UP, unit="ms p50"),
                    at_most=1.5,
                ),
            )
        ],
    )
]
