"""Whether a step or a child costs more when one job has ten times as many."""

import time
from functools import partial

from psycopg.types.json import Jsonb

from benchmarks.arena import Arena
from benchmarks.contenders import QUEUETY_STEPS
from benchmarks.model import Figures, Scenario, Target, Trial, TrialError, ratio

SIZES = (1_000, 10_000)
WARM_UP_SIZE = 200
LAST_STEPS = 500
EACH = "µs each"
AT_THE_END = "µs each at the end"
GAP_BETWEEN_LAST_STEPS = """
    SELECT extract(epoch FROM max(finished_at) - min(finished_at))::float8 / (count(*) - 1)
    FROM (SELECT finished_at FROM queuety_steps WHERE job_id = %s ORDER BY 1 DESC LIMIT %s) AS step
"""


def run_job(arena: Arena, handler: str, count: int) -> tuple[int, float]:
    """Its id, and the seconds from its dispatch until it is seen to have ended."""
    started = time.monotonic()
    id = arena.value("SELECT queuety_dispatch(%s, %s)", handler, Jsonb({"count": count}))
    arena.wait_until_finished(range(id, id + 1))
    seconds = time.monotonic() - started
    # Each step or child adds one to the result.
    if (result := arena.value("SELECT result FROM queuety_jobs WHERE id = %s", id)) != count:
        raise TrialError(f"The job's result is {result}, and it should be {count}.")
    return id, seconds


def time_one_job(arena: Arena, handler: str, count: int) -> tuple[int, Figures]:
    with arena.worker():
        run_job(arena, handler, WARM_UP_SIZE)
        id, seconds = run_job(arena, handler, count)
    return id, {"s": seconds, EACH: seconds / count * 1e6}


def steps(size: int, arena: Arena) -> Figures:
    count = max(20, arena.scaled(size))
    id, figures = time_one_job(arena, "many_steps", count)
    stored = arena.value("SELECT count(*) FROM queuety_steps WHERE job_id = %s", id)
    if stored != count:
        raise TrialError(f"{stored:,} steps were stored, and there should be {count:,}.")
    # An average over the whole job would show only half of any growth.
    return figures | {AT_THE_END: arena.value(GAP_BETWEEN_LAST_STEPS, id, LAST_STEPS) * 1e6}


def children(size: int, arena: Arena) -> Figures:
    return time_one_job(arena, "many_children", arena.scaled(size))[1]


_steps = [Trial(f"{n:,} steps in one job", partial(steps, n), QUEUETY_STEPS) for n in SIZES]
_children = [
    Trial(f"{n:,} children in one run", partial(children, n), QUEUETY_STEPS) for n in SIZES
]


def growth(what: str, trials: list[Trial], unit: str) -> Target:
    few, many = trials
    claim = f"{what} at {SIZES[1]:,}, over that at {SIZES[0]:,}"
    return Target(claim, ratio(many, few, unit=unit), at_most=1.5)


SCENARIOS = [
    Scenario(
        "long-jobs",
        [*_steps, *_children],
        [
            growth("a step", _steps, EACH),
            growth("one of the last steps", _steps, AT_THE_END),
            growth("a child", _children, EACH),
        ],
    )
]
