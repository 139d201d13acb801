"""Plain jobs beside a great many that sleep or wait for a signal."""

import time
from dataclasses import replace

from psycopg import sql

from benchmarks.arena import Arena
from benchmarks.contenders import QUEUETY, QUEUETY_STEPS
from benchmarks.engines import dispatch, waiting_jobs
from benchmarks.model import MEMORY, Figures, Scenario, Target, Trial, TrialError, ratio
from benchmarks.scenarios.common import DRAIN_JOBS, drain_template
from benchmarks.scenarios.peers import PLAIN, noops

SUSPENDED = 1_000_000
HANDLERS = ("asleep", "signalled")
OTHER_COLUMNS = """
    SELECT array_agg(attname::text) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attname <> %s
"""
COPY = """
    INSERT INTO {table} ({key}, {columns})
    SELECT {key} + distance, {columns}
    FROM {table}, generate_series(%s::bigint, %s, %s) AS distance ORDER BY 1
"""


def suspended_count(arena: Arena) -> int:
    return len(HANDLERS) * arena.scaled(SUSPENDED // len(HANDLERS))


def copy_rows(arena: Arena, table: str, key: str) -> None:
    """Repeat the rows of the first jobs under the ids that follow, with all else the same."""
    columns = arena.value(OTHER_COLUMNS, f"queuety.{table}", key)
    statement = sql.SQL(COPY).format(
        table=sql.Identifier("queuety", table),
        key=sql.Identifier(key),
        columns=sql.SQL(", ").join(map(sql.Identifier, columns)),
    )
    arena.conn.execute(statement, [len(HANDLERS), suspended_count(arena) - 1, len(HANDLERS)])


def suspended_and_then_plain(arena: Arena) -> None:
    """A worker suspends one job of each kind. Copying those takes a fraction of the time."""
    for handler in HANDLERS:
        dispatch(arena, handler, 1)
    with arena.worker():
        waiting_jobs(arena, len(HANDLERS))
        arena.wait_until(lambda: arena.value("SELECT count(*) = 0 FROM queuety.wake_check"))
    copy_rows(arena, "job", "id")
    copy_rows(arena, "step", "job_id")
    arena.value("SELECT setval('queuety.job_id', max(id)) FROM queuety.job")
    noops(arena)


def drain_the_plain_jobs(arena: Arena) -> Figures:
    figures = drain_template(arena, arena.unfinished_ids()[-arena.scaled(DRAIN_JOBS) :])
    require_that_they_wait(arena)
    return figures


def require_that_they_wait(arena: Arena) -> None:
    """All are still suspended, and a copy is as good as a real one: a signal resumes it."""
    count = suspended_count(arena)
    waiting = arena.value("SELECT count(*) FROM queuety.job WHERE options ? 'waits'")
    if waiting != count:
        raise TrialError(f"{waiting:,} jobs are suspended, and there should be {count:,}.")
    last = arena.unfinished_ids()[count - 1]
    arena.value("SELECT queuety_signal(%s, 'go', to_jsonb(%s::float8))", last, time.monotonic())
    with arena.worker():
        arena.latencies(1)


ALONE = replace(
    PLAIN,
    name="drain: a worker that also has handlers with steps",
    contender=QUEUETY_STEPS,
    installer=QUEUETY,
)
BESIDE = Trial(
    f"drain: that worker, beside {SUSPENDED:,} suspended jobs",
    drain_the_plain_jobs,
    QUEUETY_STEPS,
    suspended_and_then_plain,
)

SCENARIOS = [
    Scenario(
        "suspended",
        [PLAIN, ALONE, BESIDE],
        [
            Target("share of the plain rate", ratio(BESIDE, PLAIN), at_least=0.85),
            Target("share of that worker's rate without them", ratio(BESIDE, ALONE), at_least=0.85),
            Target(
                "memory, over that without them", ratio(BESIDE, ALONE, unit=MEMORY), at_most=1.1
            ),
        ],
    )
]
