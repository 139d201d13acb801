"""A worker's memory under a backlog of large payloads and results."""

import re
from functools import partial
from pathlib import Path

import psutil

from benchmarks.arena import Arena
from benchmarks.model import MEMORY, Figures, Scenario, Target, Trial, figure, ratio
from benchmarks.scenarios.common import load

LOAD = """
    SELECT min(id), max(id) FROM (
        SELECT queuety_dispatch('large', jsonb_build_object('text', repeat('x', %s), 'size', %s))
        FROM generate_series(1, %s)) AS job (id)
"""


def highest_megabytes(process: psutil.Process) -> float:
    """From the kernel's own record, which unlike sampling misses no peak."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def measure(payload: int, result: int, arena: Arena) -> Figures:
    """The no-ops come first, so that the worker is claiming far ahead when the large jobs begin."""
    load(arena, 8000)
    [(first, last)] = arena.conn.execute(LOAD, [payload, result, arena.scaled(1200)]).fetchall()
    with arena.worker() as worker:
        ids = range(first, last + 1)
        arena.wait_until_finished(ids)
        supervisor = psutil.Process(worker.pid)
        return {MEMORY: sum(map(highest_megabytes, [supervisor, *supervisor.children()]))}


SMALL = Trial("memory: small jobs", partial(measure, 0, 0))
LARGE = [
    Trial("memory: payloads of 1 MB", partial(measure, 10**6, 0)),
    Trial("memory: results of 1 MB", partial(measure, 0, 10**6)),
    Trial("memory: both", partial(measure, 10**6, 10**6)),
]

SCENARIOS = [
    Scenario(
        "memory",
        [SMALL, *LARGE],
        [
            *(Target(f"MB, {trial.name}", figure(trial, MEMORY), at_most=200) for trial in LARGE),
            Target("both, over small jobs", ratio(LARGE[-1], SMALL, unit=MEMORY), at_most=2.2),
        ],
    )
]
