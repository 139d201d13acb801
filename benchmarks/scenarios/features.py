"""Drains of jobs that use a feature, as shares of the plain rate."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg

from benchmarks.arena import LONGEST_DRAIN, Arena
from benchmarks.contenders import GRAPHILE_TUNED
from benchmarks.drivers.protocol import GROUPS as GROUP_COUNT
from benchmarks.drivers.queuety_driver import INSERT
from benchmarks.model import RATE, Figures, Scenario, Target, Trial, ratio
from benchmarks.scenarios.common import DRAIN_JOBS, drain_template, load
from benchmarks.scenarios.peers import PLAIN

JOBS = 100_000
FEWER_JOBS = 50_000  # where that is enough to fill a drain's time
NEVER_CLOSES = {"rate_limit": 1_000_000, "rate_window": 1}
SLOTS = 10  # a worker's, by default
EFFECT_TABLE = (
    "CREATE TABLE effect (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, job bigint)"
)


def draining(name: str, count: int, **options: Any) -> Trial:
    return Trial(
        name, drain_template, template=lambda arena: load(arena, arena.scaled(count), **options)
    )


def grouped_jobs(arena: Arena) -> None:
    arena.drive("dispatch", arena.scaled(JOBS), "grouped")


def groups_and_a_long_one(arena: Arena) -> None:
    load(arena, arena.scaled(JOBS), concurrency_group="long", concurrency_limit=1)
    load(arena, arena.scaled(JOBS), deal=("concurrency_group", GROUP_COUNT), concurrency_limit=1)


def drain_the_short_groups(arena: Arena) -> Figures:
    return drain_template(arena, arena.unfinished_ids()[arena.scaled(JOBS) :])


def ordered_jobs(arena: Arena) -> None:
    keys = arena.scaled(10_000)
    load(arena, keys * 10, deal=("order_key", keys))


def jobs_under_a_budget(arena: Arena) -> None:
    arena.value("SELECT queuety_set_budget(10, queue => 'default')")
    load(arena, arena.scaled(FEWER_JOBS))


def failing_jobs(arena: Arena) -> None:
    load(arena, arena.scaled(JOBS), "fail", backoff=[3600])


def drain_first_attempts(arena: Arena) -> Figures:
    arena.unfinished = "SELECT id FROM queuety.job WHERE attempts = 0 OR claim IS NOT NULL"
    return drain_template(arena)


def inserting_jobs(arena: Arena) -> None:
    arena.conn.execute(EFFECT_TABLE)
    load(arena, arena.scaled(FEWER_JOBS), "insert")


def insert_from_bare_threads(arena: Arena) -> Figures:
    def insert_until(deadline: float) -> None:
        with psycopg.connect(arena.dsn, autocommit=True) as conn:
            while time.monotonic() < deadline:
                with conn.transaction():
                    conn.execute(INSERT, [1])

    def count() -> tuple[float, int]:
        return time.monotonic(), arena.value("SELECT count(*) FROM effect")

    warm_up, seconds = 0.5, LONGEST_DRAIN / 2
    with ThreadPoolExecutor(SLOTS) as pool:
        threads = pool.map(insert_until, [time.monotonic() + warm_up + seconds] * SLOTS)
        time.sleep(warm_up)
        began, before = count()
        list(threads)  # This raises what a thread raised.
    ended, after = count()
    return {RATE: (after - before) / (ended - began)}


def shares(name: str, floors: dict[Trial, float]) -> Scenario:
    targets = [
        Target(f"share of the plain rate: {trial.name}", ratio(trial, PLAIN), at_least=floor)
        for trial, floor in floors.items()
    ]
    return Scenario(name, [PLAIN, *floors], targets)


ARGUMENTS = {"user": 7, "name": "Ada", "amount": 12.5, "is_urgent": True, "note": "paid"}
TASK = draining("a task with five scalar arguments", DRAIN_JOBS, handler="five", payload=ARGUMENTS)
GROUPS = Trial("1,000 groups of limit 1", drain_template, template=grouped_jobs)
NAMED_QUEUES = Trial(
    f"1,000 named queues: {GRAPHILE_TUNED.title}", drain_template, GRAPHILE_TUNED, grouped_jobs
)
LONG_GROUP = Trial(
    "those groups behind one of 100,000", drain_the_short_groups, template=groups_and_a_long_one
)
ORDER_KEYS = Trial("10,000 order keys of 10 jobs", drain_template, template=ordered_jobs)
ONE_WINDOW = draining("a rate limit that never closes", JOBS, **NEVER_CLOSES)
RATE_KEYS = draining("1,000 rate keys", JOBS, deal=("rate_key", 1_000), **NEVER_CLOSES)
ONE_GROUP = draining(
    "one group of limit 10", FEWER_JOBS, concurrency_group="only", concurrency_limit=10
)
BUDGET = Trial("a queue budget of 10", drain_template, template=jobs_under_a_budget)
RETRIED = Trial("every job fails, to be retried", drain_first_attempts, template=failing_jobs)
BURIED = draining("every job fails, and is buried", FEWER_JOBS, handler="fail", max_attempts=1)
TRANSACTION = Trial("transaction() with one INSERT", drain_template, template=inserting_jobs)
BARE_THREADS = Trial(
    "that transaction in ten psycopg threads", insert_from_bare_threads, template=inserting_jobs
)

SCENARIOS = [
    Scenario(
        "groups",
        [PLAIN, GROUPS, NAMED_QUEUES],
        [
            Target("share of the plain rate", ratio(GROUPS, PLAIN), at_least=0.5),
            Target("times Graphile Worker's named queues", ratio(GROUPS, NAMED_QUEUES), at_least=1),
        ],
    ),
    Scenario(
        "long-group",
        [GROUPS, LONG_GROUP],
        [Target("share kept behind the long group", ratio(LONG_GROUP, GROUPS), at_least=0.8)],
    ),
    shares("tasks", {TASK: 0.7}),
    shares("order-keys", {ORDER_KEYS: 0.4}),
    shares("rate-limits", {ONE_WINDOW: 0.6, RATE_KEYS: 0.4}),
    shares("ten-at-once", {ONE_GROUP: 0.12, BUDGET: 0.12}),
    shares("failures", {RETRIED: 0.25, BURIED: 0.25}),
    Scenario(
        "transaction",
        [TRANSACTION, BARE_THREADS],
        [Target("share of the bare threads' rate", ratio(TRANSACTION, BARE_THREADS), at_least=0.7)],
    ),
]
