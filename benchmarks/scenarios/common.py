"""Loading, draining and timing, as several scenarios do them."""

import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from psycopg.types.json import Jsonb

from benchmarks.arena import Arena
from benchmarks.model import MEMORY, RATE, Figures
from queuety_pg import Queuety

DRAIN_JOBS = 200_000
WARM_UP_PINGS = 10
CHUNK = 100_000
LOAD = """
    SELECT (SELECT ARRAY[min(id), max(id)] FROM unnest(ids) AS id)
    FROM queuety_dispatch_many((
        SELECT jsonb_agg(
            jsonb_build_object('payload', jsonb_build_object('n', n %% 1000))
            || %s
            || jsonb_strip_nulls(jsonb_build_object(%s::text, 'name-' || n %% %s::int))
        )
        FROM generate_series(%s::int, %s::int) AS n
    )) AS ids
"""


def load(
    arena: Arena,
    count: int,
    handler: str = "noop",
    deal: tuple[str, int] | None = None,
    **options: Any,
) -> range:
    """Dispatch queuety-pg jobs from SQL, and return their ids.

    `deal` is an option that takes a name, such as `order_key`, and how many names to deal them to.
    """
    item = Jsonb({"handler": handler, **options})
    option, names = deal or ("", None)
    bounds = []
    for done in range(0, count, CHUNK):
        bounds += arena.value(LOAD, item, option, names, done + 1, min(done + CHUNK, count))
    return range(min(bounds), max(bounds) + 1)


def drain(arena: Arena, ids: range) -> Figures:
    arena.settle()
    return drain_template(arena, ids)


def drain_template(arena: Arena, ids: range | None = None) -> Figures:
    """Start one worker at its defaults, and time it through these jobs, or through all."""
    ids = ids or arena.unfinished_ids()
    with arena.worker() as worker:
        began = time.monotonic()
        arena.wait_until_finished(ids[:1])
        # The rate leaves out start-up, so this shows any work that was done before the first job.
        start_up = time.monotonic() - began
        return {RATE: arena.drain_rate(ids), MEMORY: worker.peak_megabytes, "s to start": start_up}


def percentiles(latencies: Sequence[float]) -> Figures:
    cuts = statistics.quantiles(latencies, n=100, method="inclusive")
    return {"ms p50": cuts[49], "ms p99": cuts[98]}


def ping(arena: Arena, count: int) -> Figures:
    """How soon a worker that is idle starts a job."""
    count = WARM_UP_PINGS + max(20, arena.scaled(count))
    arena.drive("ping", count)
    return percentiles(arena.latencies(count)[WARM_UP_PINGS:])


def work_in_sql(arena: Arena, handler: str, outcome: str = "completed") -> None:
    """End every job that can start, and leave the rest as a worker would have left them."""
    register = "SELECT queuety.register_worker('loader', '{default}', %s, 1000, '1 hour')"
    exchange = """SELECT queuety.exchange(%s, 1000, cursor => %s,
        completed => %s::bigint[], claims => %s::bigint[], reports => %s)"""
    worker = arena.value(register, [handler])
    reply: dict[str, Any] = {"jobs": [], "cursor": None, "claim": None, "wait": 0}
    while reply["jobs"] or reply["wait"] == 0 or not reply["exhausted"]:
        ids, claim = [job[0] for job in reply["jobs"]], reply["claim"]
        completed = ids if outcome == "completed" else []
        report = {"claim": claim, "outcome": outcome, "error": {"type": "Error", "message": ""}}
        reports = [] if completed else [report | {"id": id} for id in ids]
        cursor = reply["cursor"] and Jsonb(reply["cursor"])
        claims = [claim] * len(completed)
        reply = arena.value(exchange, worker, cursor, completed, claims, Jsonb(reports))
    arena.value("SELECT queuety.retire_worker(%s)", worker)


def slowest_start(arena: Arena, **options: Any) -> Figures:
    """Dispatch ten jobs, one after another has started, and report the longest wait."""
    with closing(Queuety(arena.dsn)) as app:
        app.get(0)  # Connect before the clock starts.
        for count in range(1, 11):
            app.dispatch("stamp", {"sent": time.monotonic()}, **options)
            latencies = arena.latencies(count)
    return {"ms at worst": max(latencies)}
