"""Jobs that have a far deadline, and plain jobs beside a great many that expire at once."""

import time
from typing import Any

from psycopg.types.json import Jsonb

from benchmarks.arena import Arena
from benchmarks.model import Figures, Scenario, Target, Trial, TrialError, figure, ratio
from benchmarks.scenarios.common import DRAIN_JOBS, drain_template, load
from benchmarks.scenarios.features import draining
from benchmarks.scenarios.peers import PLAIN, noops

EXPIRING = 1_000_000
LONGEST = "ms for the longest exchange"


def expired_and_then_plain(arena: Arena) -> None:
    """They have one handler and queue, so the plain jobs stand behind all the others."""
    load(arena, arena.scaled(EXPIRING), expires_in=0.001)
    noops(arena)


def drain_the_plain_jobs(arena: Arena) -> Figures:
    return drain_template(arena, arena.unfinished_ids()[arena.scaled(EXPIRING) :])


def exchange_until_all_have_ended(arena: Arena) -> Figures:
    """A worker in SQL, which completes its jobs at once and sends no heartbeats."""
    worker = arena.value("SELECT queuety.register_worker('timed', NULL, '{noop}', 100, '1 hour')")
    exchange = "SELECT queuety.exchange(%s, 100, 0, %s, %s::bigint[], %s::bigint[])"
    reply: dict[str, Any] = {"jobs": [], "cursor": {}, "claim": None, "exhausted": False}
    start, longest = time.monotonic(), 0.0
    while reply["jobs"] or not reply["exhausted"]:
        ids, began = [job[0] for job in reply["jobs"]], time.monotonic()
        claims = [reply["claim"]] * len(ids)
        reply = arena.value(exchange, worker, Jsonb(reply["cursor"]), ids, claims)
        longest = max(longest, time.monotonic() - began)
        time.sleep(reply["wait"] or 0)
    seconds = time.monotonic() - start
    expired = arena.value("SELECT count(*) FROM queuety.history WHERE status = 'cancelled'")
    if expired != arena.scaled(EXPIRING):
        raise TrialError(f"{expired:,} jobs expired, and {arena.scaled(EXPIRING):,} should have.")
    return {LONGEST: longest * 1000, "s to end them all": seconds}


FAR = draining("jobs with a far deadline", DRAIN_JOBS, expires_in=86_400)
BESIDE = Trial(
    f"plain jobs behind {EXPIRING:,} that expire",
    drain_the_plain_jobs,
    template=expired_and_then_plain,
)
EXCHANGES = Trial(
    f"exchanges while {EXPIRING:,} expire",
    exchange_until_all_have_ended,
    template=expired_and_then_plain,
)

SCENARIOS = [
    Scenario(
        "expiry",
        [PLAIN, FAR, BESIDE, EXCHANGES],
        [
            Target(f"share of the plain rate: {FAR.name}", ratio(FAR, PLAIN), at_least=0.7),
            Target(f"share of the plain rate: {BESIDE.name}", ratio(BESIDE, PLAIN), at_least=0.5),
            Target(LONGEST, figure(EXCHANGES, LONGEST), at_most=250),
        ],
    )
]
