"""How soon an overrun or a crash is dealt with."""

import time
from functools import partial

import psutil

from benchmarks.arena import Arena
from benchmarks.model import Figures, Scenario, Target, Trial, figure
from benchmarks.scenarios.common import load

LIMIT = 0.5
FOREVER = {"seconds": 120}
LATE = "s late"
LATENESS = """
    SELECT max(extract(epoch FROM f.failed_at - j.started_at))::float8 - %s
    FROM queuety.failure f JOIN queuety_jobs j ON j.id = f.job_id WHERE f.error_type = 'JobTimeout'
"""
RUNNING_ATTEMPT = "SELECT max(attempts) FROM queuety_jobs WHERE id = %s AND status = 'processing'"


def overrun(handler: str, arena: Arena) -> Figures:
    with arena.idle_worker():
        load(arena, 1, handler, payload=FOREVER, timeout=LIMIT, max_attempts=1)
        arena.wait_until(lambda: arena.value(LATENESS, LIMIT) is not None)
    return {LATE: arena.value(LATENESS, LIMIT)}


def crash(arena: Arena) -> Figures:
    """From SIGKILL until a new process has claimed the job that was running."""
    with arena.idle_worker() as worker:
        [job_id] = load(arena, 1, "sleep", payload=FOREVER)
        arena.wait_until(lambda: arena.value(RUNNING_ATTEMPT, job_id) == 1)
        [child] = psutil.Process(worker.pid).children()
        time.sleep(1)  # So that the job has begun, and the process is no false start.
        killed = time.monotonic()
        child.kill()
        arena.wait_until(lambda: arena.value(RUNNING_ATTEMPT, job_id) == 2)
        return {"s": time.monotonic() - killed}


# Each handler, with the seconds that recording its overrun may take.
OVERRUNS = {
    Trial(f"timeout: {name}", partial(overrun, handler)): allowed
    for name, handler, allowed in [
        ("a Python loop", "spin", 1),
        ("a coroutine", "async_sleep", 1),
        ("time.sleep", "sleep", 5),
        ("a coroutine that blocks its loop", "block_loop", 5),
        ("a C call that holds the GIL", "hold_gil", 5),
    ]
}
CRASH = Trial("a killed worker process", crash)

SCENARIOS = [
    Scenario(
        "timeouts",
        list(OVERRUNS),
        [
            Target(f"{LATE}, {trial.name}", figure(trial, LATE), at_most=allowed)
            for trial, allowed in OVERRUNS.items()
        ],
    ),
    Scenario("crash", [CRASH], [Target("s until its job is back", figure(CRASH, "s"), at_most=2)]),
]
