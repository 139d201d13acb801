"""Jobs that belong together: tracked batches, chains and fan-ins."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from psycopg.types.json import Jsonb

from benchmarks.arena import Arena
from benchmarks.model import Figures, Scenario, Target, Trial, ratio
from benchmarks.scenarios.common import drain, load
from benchmarks.scenarios.peers import PLAIN
from queuety_pg import Queuety

PER_JOB = "µs a job"
# Four times the jobs cost the same each if growth is linear, and four times as much if quadratic.
LINEAR = 1.5


def drain_a_tracked_batch(arena: Arena) -> Figures:
    jobs = [{"handler": "noop", "payload": {"n": n}} for n in range(arena.scaled(100_000))]
    with closing(Queuety(arena.dsn)) as app:
        app.create_batch(jobs).dispatch()
    return drain(arena, arena.unfinished_ids())


def dispatch_chain(arena: Arena, links: int) -> None:
    arena.value("SELECT queuety_chain(%s)", Jsonb([{"handler": "noop"}] * links))


def dispatch_fan_in(arena: Arena, parents: int) -> None:
    # One transaction, so that the child is waiting before any parent can finish.
    with arena.conn.transaction():
        ids = list(load(arena, parents))
        arena.value("SELECT queuety_dispatch('noop', after => %s::bigint[])", ids)


def time_per_job(dispatch: Callable[[Arena, int], None], size: int, arena: Arena) -> Figures:
    """From the dispatch call until an idle worker has finished the last job."""
    size = arena.scaled(size)
    with arena.idle_worker():
        started = time.monotonic()
        dispatch(arena, size)
        while ids := arena.unfinished_ids():
            arena.wait_until_finished(ids)
        seconds = time.monotonic() - started
    return {"s": seconds, PER_JOB: seconds / size * 1e6}


def growth(name: str, dispatch: Callable[[Arena, int], None], size: int) -> Scenario:
    quarter, full = (
        Trial(f"a {name} of {count:,}", partial(time_per_job, dispatch, count))
        for count in (size // 4, size)
    )
    claim = "time for each job, over that at a quarter of the size"
    return Scenario(
        name, [quarter, full], [Target(claim, ratio(full, quarter, unit=PER_JOB), at_most=LINEAR)]
    )


BATCH = Trial("a tracked batch of 100,000", drain_a_tracked_batch)

SCENARIOS = [
    Scenario(
        "tracked-batch",
        [PLAIN, BATCH],
        [Target("share of the plain rate", ratio(BATCH, PLAIN), at_least=0.5)],
    ),
    growth("chain", dispatch_chain, 1_000),
    growth("fan-in", dispatch_fan_in, 10_000),
]
