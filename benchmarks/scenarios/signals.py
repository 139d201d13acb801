"""How soon a job that waits for a signal runs its next line.

The clock starts at the call that sends the signal, as the idle wake-up's does at the call that
dispatches. So both include a commit.
"""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from psycopg.types.json import Json

from benchmarks.arena import Arena
from benchmarks.contenders import ABSURD, DBOS, QUEUETY_STEPS
from benchmarks.drivers.protocol import PING_INTERVAL
from benchmarks.drivers.workflow import QUEUE, Settings
from benchmarks.engines import dispatch, waiting_jobs, workers
from benchmarks.model import Figures, Scenario, Target, Trial, ratio
from benchmarks.scenarios.common import WARM_UP_PINGS, percentiles
from benchmarks.scenarios.peers import USUAL_WAKE_UP
from queuety_pg import Queuety

SIGNALS = 200


def time_signals(arena: Arena, settings: Settings, send: Callable[[Any, float], object]) -> Figures:
    count = WARM_UP_PINGS + max(20, arena.scaled(SIGNALS))
    with workers(arena, settings):
        dispatch(arena, "signalled", count)
        for address in waiting_jobs(arena, count):
            time.sleep(PING_INTERVAL)
            send(address, time.monotonic())
        return percentiles(arena.latencies(count)[WARM_UP_PINGS:])


def signal_from_python(arena: Arena) -> Figures:
    with closing(Queuety(arena.dsn)) as app:
        return time_signals(arena, Settings(), lambda id, now: app.signal(id, "go", now))


def signal_from_sql(statement: str, settings: Settings, arena: Arena) -> Figures:
    return time_signals(
        arena, settings, lambda address, now: arena.value(statement, address, Json(now))
    )


OURS = Trial("signal: queuety-pg", signal_from_python, QUEUETY_STEPS)
PEERS = [
    # A DBOS workflow keeps its thread while it waits, so it needs a slot for each.
    Trial(
        "signal: DBOS, with a thread for each job that waits",
        partial(
            signal_from_sql,
            "SELECT dbos.send_message(%s, %s)",
            Settings(slots=1_000, poll_seconds=1),
        ),
        DBOS,
    ),
    Trial(
        "signal: Absurd, polling every 1 ms",
        partial(
            signal_from_sql,
            f"SELECT absurd.emit_event('{QUEUE}', %s, %s::jsonb)",
            Settings(slots=1, connections=1, poll_seconds=0.001),
        ),
        ABSURD,
    ),
]

SCENARIOS = [
    Scenario(
        "signals",
        [USUAL_WAKE_UP, OURS, *PEERS],
        [
            Target(
                f"{percentile} over the idle wake-up's",
                ratio(OURS, USUAL_WAKE_UP, unit=f"ms {percentile}"),
                at_most=2,
            )
            for percentile in ("p50", "p99")
        ],
    )
]
