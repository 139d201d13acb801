"""Jobs of five no-op steps, from dispatch to completion, beside DBOS and Absurd."""

import itertools
import statistics
import time
import timeit
from functools import partial

from benchmarks.arena import Arena
from benchmarks.contenders import ABSURD, DBOS, QUEUETY_STEPS, Contender
from benchmarks.drivers.workflow import STEP_NAMES, Settings
from benchmarks.engines import ENGINES, dispatch, workers
from benchmarks.model import Figures, Scenario, Target, Trial, TrialError, ratio

JOBS = 10_000
WARM_UP_JOBS = 200
STEP_RATE = "steps/s"


def wait_until_completed(arena: Arena, count: int) -> None:
    # Until the last handler returns, only the tally is watched, which costs the database nothing.
    arena.wait_until(lambda: arena.tally("SUCCEEDED") >= count)
    completed = f"SELECT count(*) FROM ({ENGINES[arena.contender].results}) AS job"
    arena.wait_until(lambda: arena.value(completed) >= count)


def warm_up(arena: Arena, handler: str) -> None:
    """Open every connection and prepare its statements. One claim could take all of a burst."""
    for _ in range(WARM_UP_JOBS):
        dispatch(arena, handler, 1)
        arena.let_run(0.002)
    wait_until_completed(arena, WARM_UP_JOBS)


def require_every_step(arena: Arena, jobs: int) -> None:
    """Each step adds one to the last, so each of five values must be stored once for each job."""
    engine = ENGINES[arena.contender]
    counts = "SELECT array(SELECT count(value) FROM ({}) AS stored GROUP BY value)"
    checks = {
        "Handlers that ran to their end": (arena.tally("SUCCEEDED"), jobs),
        "Jobs with each result": (arena.value(counts.format(engine.results)), [jobs]),
        "Steps with each value": (
            arena.value(counts.format(engine.steps)),
            [jobs] * len(STEP_NAMES),
        ),
    }
    for what, (found, expected) in checks.items():
        if found != expected:
            raise TrialError(f"{what}: {found}, and there should be {expected}.")


def measure(settings: Settings, arena: Arena) -> Figures:
    handler = "async_five_steps" if settings.is_async else "five_steps"
    count = arena.scaled(round(JOBS * arena.contender.share))
    with workers(arena, settings):
        warm_up(arena, handler)
        started = time.monotonic()
        dispatch(arena, handler, count)
        wait_until_completed(arena, WARM_UP_JOBS + count)
        seconds = time.monotonic() - started
    require_every_step(arena, WARM_UP_JOBS + count)
    return {STEP_RATE: count * len(STEP_NAMES) / seconds}


def time_a_bare_commit(arena: Arena) -> Figures:
    """A step returns only once it is committed, so the slots over this time are a ceiling."""
    arena.conn.execute("CREATE TABLE effect (number int)")
    seconds = timeit.repeat(
        lambda: arena.conn.execute("INSERT INTO effect VALUES (1)"), number=1, repeat=500
    )
    return {"µs p50": statistics.median(seconds) * 1e6}


def trial(contender: Contender, settings: Settings) -> Trial:
    words = [
        contender.title,
        "async" if settings.is_async else "sync",
        "1 process" if settings.processes == 1 else f"{settings.processes} processes",
    ]
    if contender is not QUEUETY_STEPS:
        words += [
            f"{settings.connections} connections",
            f"prefetch {settings.prefetch}",
            f"poll {settings.poll_seconds * 1000:g} ms",
        ]
    return Trial(f"five steps: {', '.join(words)}", partial(measure, settings), contender)


COMMIT = Trial("one INSERT and its commit, from psycopg", time_a_bare_commit)
OURS = [
    trial(QUEUETY_STEPS, Settings(processes, is_async))
    for is_async, processes in itertools.product((False, True), (1, 2))
]

# Each peer's fastest settings, with close rivals, since another machine may prefer one of those.
_dbos = Settings(processes=2, prefetch=25, poll_seconds=0.05)
_absurd = Settings(processes=2, is_async=True, prefetch=5)
PEERS = [
    trial(DBOS, _dbos),
    trial(DBOS, _dbos._replace(processes=1)),
    trial(DBOS, _dbos._replace(processes=1, prefetch=100)),
    trial(ABSURD, _absurd),
    trial(ABSURD, _absurd._replace(prefetch=25)),
    trial(ABSURD, _absurd._replace(connections=10)),
]
OTHER_SETTINGS = [
    trial(DBOS, _dbos._replace(prefetch=5)),
    trial(DBOS, _dbos._replace(prefetch=100)),
    trial(DBOS, _dbos._replace(connections=8)),
    trial(DBOS, _dbos._replace(connections=40)),
    trial(DBOS, _dbos._replace(poll_seconds=0.01)),
    trial(DBOS, _dbos._replace(poll_seconds=0.01, prefetch=1)),
    trial(DBOS, _dbos._replace(poll_seconds=0.001, prefetch=1)),
    trial(DBOS, _dbos._replace(poll_seconds=0.01, prefetch=1, is_async=True)),
    trial(ABSURD, _absurd._replace(processes=1)),
    trial(ABSURD, _absurd._replace(connections=2)),
    trial(ABSURD, _absurd._replace(connections=4)),
    trial(ABSURD, _absurd._replace(poll_seconds=0.05)),
    trial(ABSURD, _absurd._replace(prefetch=1)),
    trial(ABSURD, _absurd._replace(is_async=False)),
]


def lead_of(ours: Trial) -> Target:
    claim = f"{ours.name.removeprefix('five steps: queuety-pg, ')}: times the fastest peer"
    return Target(claim, ratio(ours, *PEERS, unit=STEP_RATE), at_least=10)


def choice_of(peer: Contender) -> Target:
    chosen, others = (
        [each for each in trials if each.contender is peer] for trials in (PEERS, OTHER_SETTINGS)
    )
    return Target(
        f"{peer.title}: the best of its other settings, over the best chosen",
        lambda medians: max(ratio(other, *chosen, unit=STEP_RATE)(medians) for other in others),
        at_most=1,
    )


SCENARIOS = [
    Scenario("five-steps", [COMMIT, *OURS, *PEERS], [lead_of(ours) for ours in OURS]),
    Scenario(
        "peer-tuning",
        [*PEERS, *OTHER_SETTINGS],
        [choice_of(DBOS), choice_of(ABSURD)],
        only_when_named=True,
    ),
]
