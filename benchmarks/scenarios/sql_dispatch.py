"""Single dispatches from many SQL clients, against the cheapest write that could stand for one."""

import re
from functools import partial

from benchmarks.arena import Arena
from benchmarks.contenders import SCRATCH
from benchmarks.model import RATE, Figures, Scenario, Target, Trial, TrialError, ratio
from benchmarks.scenarios.common import load

BUSY_WORK = 300_000  # Not scaled: it has to outlast pgbench.
BARE_TABLE = """
    CREATE TABLE bare (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, handler text, payload jsonb
    )
"""


def pgbench_beside_a_busy_worker(statement: str, arena: Arena) -> Figures:
    arena.conn.execute(BARE_TABLE)
    script = SCRATCH / "pgbench.sql"
    script.write_text(statement)
    ids = load(arena, BUSY_WORK)
    arena.settle()
    with arena.worker():
        arena.wait_until_finished(ids[:1])
        output = arena.run(
            arena.server.programs / "pgbench",
            *("--no-vacuum", "--protocol=prepared", "--client=32", "--jobs=2", "--time=3"),
            f"--file={script}",
            arena.dsn,
        )
        if arena.first_unfinished(ids) is None:
            raise TrialError("The worker ran out of jobs before pgbench finished.")
    [rate] = re.findall(r"^tps = ([\d.]+)", output, re.MULTILINE)
    return {RATE: float(rate)}


DISPATCH = Trial(
    "32 clients: queuety_dispatch",
    partial(pgbench_beside_a_busy_worker, "SELECT queuety_dispatch('noop', '{}')"),
)
INSERT = Trial(
    "32 clients: bare INSERT",
    partial(pgbench_beside_a_busy_worker, "INSERT INTO bare VALUES (DEFAULT, 'noop', '{}')"),
)

SCENARIOS = [
    Scenario(
        "sql-dispatch",
        [DISPATCH, INSERT],
        [Target("share of the bare INSERT's rate", ratio(DISPATCH, INSERT), at_least=0.5)],
    )
]
