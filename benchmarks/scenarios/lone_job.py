"""What one job costs when many processes are idle, any of which could take it."""

import re
import statistics
import time
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.arena import Arena
from benchmarks.contenders import QUEUETY, RELEASE
from benchmarks.model import Figures, Scenario, Target, Trial, ratio

JOBS, GAP = 40, 0.075  # The gap lets every process fall asleep again.
CPU, CLAIMS = "CPU ms a job", "exchanges a job"
ASLEEP = "SELECT count(asleep_since) FROM queuety.worker"
LISTENING = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'queuety-pg listener' AND query <> ''
"""
BACKENDS = """
    SELECT array_agg(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND starts_with(application_name, 'queuety-pg')
"""


def cpu_seconds(pids: list[int]) -> dict[int, float]:
    spent = {}
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            times = psutil.Process(pid).cpu_times()
            spent[pid] = times.user + times.system
    return spent


def lone_jobs(processes: int, arena: Arena) -> Figures:
    """The figures cover the workers and their backends, and include what idling costs them."""
    # Only connections made from now on are logged.
    arena.conn.execute("ALTER DATABASE trial SET log_statement = 'all'")
    with arena.worker(f"--workers={processes}") as worker, arena.server.log.open() as log:
        arena.wait_until(lambda: min(map(arena.value, [ASLEEP, LISTENING])) >= processes)
        backends = arena.value(BACKENDS)

        def dispatch(count: int) -> None:
            for _ in range(count):
                payload = f'{{"sent": {time.monotonic()}}}'
                arena.value("SELECT queuety_dispatch('stamp', %s)", payload)
                arena.let_run(GAP)

        warm_up = 10  # A connection prepares its statements and plans during its first calls.
        dispatch(warm_up)
        log.read()
        workers_before, backends_before = worker.cpu_seconds(), cpu_seconds(backends)
        dispatch(JOBS)
        latencies = arena.latencies(warm_up + JOBS)[warm_up:]
        cpu = worker.cpu_seconds() - workers_before
        cpu += sum(spent - backends_before[pid] for pid, spent in cpu_seconds(backends).items())
        exchanges = len(re.findall(r"queuety\.exchange\(", log.read()))
    return {
        CPU: 1000 * cpu / JOBS,
        CLAIMS: exchanges / JOBS,
        "ms p50": statistics.median(latencies),
    }


ALONE = Trial("a lone job, one idle process", partial(lone_jobs, 1))
CROWD, CROWD_OF_THE_RELEASE = (
    Trial(f"a lone job, twenty idle processes: {each.title}", partial(lone_jobs, 20), each)
    for each in (QUEUETY, RELEASE)
)

SCENARIOS = [
    Scenario(
        "lone-job",
        [ALONE, CROWD, CROWD_OF_THE_RELEASE],
        [
            Target(
                "exchanges, over those of one process", ratio(CROWD, ALONE, unit=CLAIMS), at_most=2
            ),
            Target(
                "CPU, over that of 0.1.0", ratio(CROWD, CROWD_OF_THE_RELEASE, unit=CPU), at_most=0.5
            ),
        ],
    )
]
