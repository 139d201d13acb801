"""How long the dashboard, `status`, a search and the backlog view take with a great many jobs."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.request import ProxyHandler, build_opener

from psycopg.types.json import Jsonb

from benchmarks.arena import Arena
from benchmarks.model import Figures, Scenario, Target, Trial, TrialError, figure
from benchmarks.scenarios.common import load

COMMAND = (sys.executable, "-m", "queuety_pg")
STORED = 2_000_000
LOADS = 40
QUEUES = 8
SLOWEST = "ms for the slowest page"
STATUS = "ms for status"
START_UP = "ms of that to start Python"
BACKLOG = "ms for queuety_backlog"
SLOWEST_PIECE = "ms for a search's slowest piece"

# Each matches only the oldest job.
SEARCHES = {
    "s to find a payload": {"payload": {"order": 1}},
    "s to find a text": {"search": "CUSTOMER-1@"},
    "s to find a text that is not ASCII": {"search": "ZOË 1."},
}

# A filter that matches nothing is the dearest: the search runs to its bound.
PAGES = {
    "the overview": ["/", "/?period=15m", "/?period=24h"],
    "a list of jobs": [
        "/jobs",
        "/jobs?before={job_id}",
        "/jobs?queue=queue-0",
        "/jobs?handler=absent",
        *(f"/jobs?status={name}" for name in ("pending", "processing", "completed", "cancelled")),
    ],
    "a search": [
        "/jobs?payload=%7B%22order%22:1%7D",
        *(f"/jobs?{key}=absent" for key in ("search", "error", "group", "rate_key", "order_key")),
        "/jobs?search=%C3%A9",
        "/jobs?state=blocked",
        "/jobs?status=buried&search=absent",
    ],
    "buried jobs": [
        "/buried",
        "/buried?queue=queue-0",
        "/jobs?status=buried",
        "/jobs?status=buried&handler=absent",
        "/jobs?status=buried&error=Error1",
        "/jobs?status=buried&error=absent",
    ],
    "the other pages": ["/jobs/{job_id}", "/limits", "/schedules", "/batches"],
}

# A search costs more for each byte of a payload, so these have a usual size: about 100 bytes.
DISPATCH = """
    SELECT (queuety_dispatch_many(jsonb_agg(%s || jsonb_build_object('payload', jsonb_build_object(
        'order', n, 'cents', n %% 9999, 'email', format('customer-%%s@example.com', n),
        'note', format('Wrap it for Zoë %%s.', n))) ORDER BY n)))[1]
    FROM generate_series(%s::int, %s::int) AS n
"""

# Written directly, to spread the jobs over the past hour: every bar of a chart is then a full one.
FINISH = """
    WITH moved AS (
        DELETE FROM queuety.job WHERE id >= %(start)s AND id < %(stop)s RETURNING *
    ), ended AS (
        INSERT INTO queuety.history (id, available_at, created_at, finished_at, claim, priority,
            attempts, max_attempts, status, queue, handler, payload, last_error)
        SELECT id, available_at, created_at,
            now() - interval '1 hour' * (1 - id / %(stored)s::float8),
            id, priority, 1, max_attempts,
            CASE WHEN id %% %(one_buried_in)s = 0 THEN 'buried' ELSE 'completed' END,
            queue, handler, payload,
            CASE WHEN id %% %(one_buried_in)s = 0
                THEN format('Error%%s: order %%s was refused', id %% 7, id) END
        FROM moved RETURNING *
    )
    INSERT INTO queuety.failure
    SELECT id, finished_at, 1, split_part(last_error, ': ', 1), split_part(last_error, ': ', 2),
        repeat('  File "shop/orders.py", line 120, in charge\n', 10)
    FROM ended WHERE status = 'buried'
"""


def store(arena: Arena, finished_share: float, one_buried_in: int) -> None:
    stored = arena.scaled(STORED)
    for number in range(LOADS):
        count = max(1, stored // LOADS)
        item = Jsonb({"handler": f"handler-{number % 5}", "queue": f"queue-{number % QUEUES}"})
        start = arena.value(DISPATCH, item, number * count + 1, (number + 1) * count)
        stop = start + round(count * finished_share)
        arena.conn.execute(
            FINISH,
            {"start": start, "stop": stop, "stored": stored, "one_buried_in": one_buried_in},
        )
    arena.settle()


def mostly_finished(arena: Arena) -> None:
    store(arena, finished_share=0.99, one_buried_in=100)


def mostly_pending(arena: Arena) -> None:
    store(arena, finished_share=0.2, one_buried_in=2)


@contextmanager
def dashboard(arena: Arena) -> Iterator[str]:
    command = [*COMMAND, "dashboard", "--port", "0", "--password", "", "--dsn", arena.dsn]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            if not (address := re.search(r"http://[^/]+", server.stdout.readline())):
                raise TrialError("The dashboard did not start.")
            yield address[0]
        finally:
            server.terminate()


def fetch(url: str) -> None:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
            response.read()
    except OSError as error:
        raise TrialError(f"{url}: {error}") from error


def milliseconds(action: Callable[[], object]) -> float:
    """The median of five."""
    times = []
    for _ in range(5):
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def search(arena: Arena, filter: object) -> list[float]:
    """Go on until the oldest job is found, and return the milliseconds of each piece."""
    times = []
    piece: dict[str, Any] = {"jobs": [], "next": 2**63 - 1}
    while piece["next"] and not piece["jobs"]:
        started = time.perf_counter()
        piece = arena.value("SELECT queuety_find_jobs(%s, %s)", Jsonb(filter), piece["next"])
        times.append((time.perf_counter() - started) * 1000)
    if [job["id"] for job in piece["jobs"]] != [piece["oldest_id"]]:
        raise TrialError(f"The search for {filter} did not find just the oldest job.")
    return times


def read_backlog(arena: Arena) -> Figures:
    return {BACKLOG: milliseconds(partial(arena.value, "SELECT sum(due) FROM queuety_backlog"))}


def all_due(arena: Arena, deal: tuple[str, int] | None) -> Figures:
    load(arena, arena.scaled(STORED), deal=deal)
    arena.settle()
    return read_backlog(arena)


def look_around(arena: Arena) -> Figures:
    job_id = arena.value("SELECT max(job_id) FROM queuety.failure")
    with dashboard(arena) as address:
        pages = {
            f"ms for {name}": max(
                milliseconds(partial(fetch, address + path.format(job_id=job_id))) for path in paths
            )
            for name, paths in PAGES.items()
        }
    searches = {unit: search(arena, filter) for unit, filter in SEARCHES.items()}
    return {
        SLOWEST: max(pages.values()),
        **pages,
        **{unit: sum(times) / 1000 for unit, times in searches.items()},
        SLOWEST_PIECE: max(map(max, searches.values())),
        **read_backlog(arena),
        STATUS: milliseconds(partial(arena.run, *COMMAND, "status")),
        START_UP: milliseconds(partial(arena.run, *COMMAND, "status", "--help")),
    }


TRIALS = {
    "mostly finished": Trial(
        "2,000,000 stored, 99% finished", look_around, template=mostly_finished
    ),
    "mostly pending": Trial(
        "2,000,000 stored, 80% pending and 10% buried", look_around, template=mostly_pending
    ),
}

MOST = {SLOWEST: 300, STATUS: 300, SLOWEST_PIECE: 300, BACKLOG: 300} | dict.fromkeys(SEARCHES, 5)
BACKLOG_TRIALS = [
    Trial("2,000,000 due, in one queue", partial(all_due, deal=None)),
    Trial(
        "2,000,000 due, in 100,000 groups", partial(all_due, deal=("concurrency_group", 100_000))
    ),
    Trial("2,000,000 due, in 10,000 queues", partial(all_due, deal=("queue", 10_000))),
]

SCENARIOS = [
    Scenario(
        "operators",
        [*TRIALS.values(), *BACKLOG_TRIALS],
        [
            Target(f"{unit}, {name}", figure(trial, unit), at_most=most)
            for name, trial in TRIALS.items()
            for unit, most in MOST.items()
        ],
    )
]
