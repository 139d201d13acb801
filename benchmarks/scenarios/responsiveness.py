"""What speed must not cost: fair shares, priorities, cheap waiting and a quiet idle worker.

Job counts here are not scaled, because the targets are absolute times.
"""

import re
import time

from benchmarks.arena import Arena
from benchmarks.model import MEMORY, Figures, Scenario, Target, Trial, TrialError, figure
from benchmarks.scenarios.common import DRAIN_JOBS, load, slowest_start
from queuety_pg import Priority

ONE_SECOND = {"seconds": 1}
IDLE_SECONDS = 10
SLEEPERS_SPAN = """
    SELECT extract(epoch FROM max(finished_at) - min(started_at))::float8
    FROM queuety_jobs WHERE handler = 'sleep'
"""
CONNECTIONS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
      AND application_name <> 'arena'
"""


def slow_jobs_after_quick_ones(arena: Arena) -> Figures:
    sleepers, processes, slots = 200, 4, 10
    quick = load(arena, 100_000)
    slow = load(arena, sleepers, "sleep", payload=ONE_SECOND)
    arena.settle()
    with arena.worker(f"--workers={processes}", f"--concurrency={slots}"):
        arena.wait_until_finished(range(quick.start, slow.stop))
    seconds = arena.value(SLEEPERS_SPAN)
    return {"s": seconds, "times the ideal": seconds / (sleepers / (processes * slots))}


def urgent_jobs_during_a_drain(arena: Arena) -> Figures:
    ids = load(arena, DRAIN_JOBS)
    arena.settle()
    with arena.worker():
        arena.wait_until_finished(ids[:10_000])  # By now the worker looks as far ahead as it will.
        figures = slowest_start(arena, priority=Priority.URGENT)
        if arena.first_unfinished(ids) is None:
            raise TrialError("The drain ended before the last urgent job started.")
    return figures


def many_sleeping_jobs(arena: Arena) -> Figures:
    connections = []
    with arena.idle_worker("--concurrency=5000") as worker:
        started = time.monotonic()
        ids = load(arena, 5_000, "async_sleep", payload=ONE_SECOND)

        def count_connections_until_done() -> bool:
            connections.append(arena.value(CONNECTIONS))
            return arena.first_unfinished(ids) is None

        arena.wait_until(count_connections_until_done)
        seconds = time.monotonic() - started
    return {"s": seconds, "connections": max(connections), MEMORY: worker.peak_megabytes}


def idle(arena: Arena) -> Figures:
    # Only connections made from now on are logged, and those are the worker's.
    arena.conn.execute("ALTER DATABASE trial SET log_statement = 'all'")
    with arena.idle_worker() as worker, arena.server.log.open() as log:
        time.sleep(1)  # Start-up's last queries are not idling.
        log.read()
        cpu_before = worker.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        worker.require_running()
        cpu = worker.cpu_seconds() - cpu_before
        queries = len(re.findall(r"LOG:  (?:statement:|execute )", log.read()))
    return {"% of a core": 100 * cpu / IDLE_SECONDS, "queries/s": queries / IDLE_SECONDS}


def ceilings(name: str, trial: Trial, limits: dict[str, float]) -> Scenario:
    targets = [Target(unit, figure(trial, unit), at_most=limit) for unit, limit in limits.items()]
    return Scenario(name, [trial], targets)


SCENARIOS = [
    ceilings(
        "look-ahead",
        Trial("200 one-second jobs after 100,000 no-ops", slow_jobs_after_quick_ones),
        {"times the ideal": 1.15},
    ),
    ceilings(
        "urgent",
        Trial("an URGENT job during a drain", urgent_jobs_during_a_drain),
        {"ms at worst": 100},
    ),
    ceilings(
        "sleepers",
        Trial("5,000 async jobs that sleep 1 s", many_sleeping_jobs),
        {"s": 2, "connections": 5},
    ),
    ceilings("idle", Trial("an idle worker", idle), {"% of a core": 1, "queries/s": 2}),
]
