"""Steps that several scenarios take."""

import time
from contextlib import closing
from typing import Any

from psycopg.types.json import Jsonb

from benchmarks.arena import Arena
from benchmarks.model import MEMORY, RATE, Figures
from queuety_pg import Queuety

DRAIN_JOBS = 200_000
CHUNK = 100_000
LOAD = """
    SELECT (SELECT ARRAY[min(id), max(id)] FROM unnest(ids) AS id)
    FROM queuety_dispatch_many((
        SELECT jsonb_agg(
            jsonb_build_object('payload', jsonb_build_object('n', n %% 1000))
            || %s
            || jsonb_strip_nulls(jsonb_build_object('concurrency_group', 'group-' || n %% %s::int))
        )
        FROM generate_series(%s::int, %s::int) AS n
    )) AS ids
"""


def load(
    arena: Arena, count: int, handler: str = "noop", groups: int | None = None, **options: Any
) -> range:
    """Dispatch queuety-pg jobs from SQL, dealt into that many concurrency groups. Their ids."""
    item = Jsonb({"handler": handler, **options})
    bounds = []
    for done in range(0, count, CHUNK):
        bounds += arena.value(LOAD, item, groups, done + 1, min(done + CHUNK, count))
    return range(min(bounds), max(bounds) + 1)


def drain(arena: Arena, ids: range) -> Figures:
    """Start one worker at its defaults, and time it through these jobs."""
    arena.settle()
    with arena.worker() as worker:
        return {RATE: arena.drain_rate(ids), MEMORY: worker.peak_megabytes, "jobs": len(ids)}


def slowest_start(arena: Arena, **options: Any) -> Figures:
    """Dispatch ten jobs, one after another has started, and report the longest wait."""
    with closing(Queuety(arena.dsn)) as app:
        app.get(0)  # Connect before the clock starts.
        for count in range(1, 11):
            app.dispatch("stamp", {"sent": time.monotonic()}, **options)
            latencies = arena.latencies(count)
    return {"ms at worst": max(latencies)}
