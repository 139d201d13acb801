"""The contenders that have durable steps: how each one's jobs are sent and counted.

All three are dispatched through their own SQL functions, which is the quickest way for each.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from benchmarks.arena import Arena
from benchmarks.contenders import ABSURD, DBOS, QUEUETY_STEPS, Contender
from benchmarks.drivers.protocol import calls
from benchmarks.drivers.workflow import QUEUE, Settings


@dataclass(frozen=True)
class Engine:
    dispatch: str  # Takes a handler and a count. Each job starts from the number 0.
    results: str  # The result of each completed job, as `value`.
    steps: str  # What each stored step has returned, as `value`.
    waiting: str  # For each job that waits for a signal, the address to send it to.


ENGINES: dict[Contender, Engine] = {
    QUEUETY_STEPS: Engine(
        dispatch="""SELECT queuety_dispatch_many(jsonb_agg(
            jsonb_build_object('handler', %s::text, 'payload', '{"number": 0}'::jsonb)))
            FROM generate_series(1, %s)""",
        results="SELECT result::text AS value FROM queuety.history WHERE status = 'completed'",
        steps="SELECT result::text AS value FROM queuety_steps",
        waiting="SELECT id FROM queuety.job WHERE options ? 'waits' AND claim IS NULL",
    ),
    DBOS: Engine(
        dispatch=f"""SELECT count(dbos.enqueue_workflow(%s, '{QUEUE}', ARRAY['0'::json]))
            FROM generate_series(1, %s)""",
        results="""SELECT stored.output AS value FROM dbos.workflow_output AS stored
            JOIN dbos.workflow_status USING (workflow_uuid) WHERE status = 'SUCCESS'""",
        steps="SELECT output AS value FROM dbos.operation_outputs WHERE error IS NULL",
        # A receive stores its deadline as a sleep.
        waiting="""SELECT workflow_uuid FROM dbos.operation_outputs
            WHERE function_name = 'DBOS.sleep'""",
    ),
    ABSURD: Engine(
        dispatch=f"""SELECT count(*) FROM (
            SELECT absurd.spawn_task('{QUEUE}', %s, '0') FROM generate_series(1, %s)) AS task""",
        results=f"""SELECT completed_payload::text AS value FROM absurd.t_{QUEUE}
            WHERE state = 'completed'""",
        steps=f"SELECT state::text AS value FROM absurd.c_{QUEUE}",
        waiting=f"SELECT event_name FROM absurd.w_{QUEUE}",
    ),
}


def dispatch(arena: Arena, handler: str, count: int) -> None:
    for numbers in calls(count):
        arena.value(ENGINES[arena.contender].dispatch, handler, len(numbers))


def waiting_jobs(arena: Arena, count: int) -> list[int | str]:
    """Their addresses, once this many wait."""
    query = ENGINES[arena.contender].waiting
    arena.wait_until(lambda: arena.value(f"SELECT count(*) FROM ({query}) AS job") == count)
    return [address for (address,) in arena.conn.execute(query)]


@contextmanager
def workers(arena: Arena, settings: Settings) -> Iterator[None]:
    """Worker processes that have all started up."""
    with ExitStack() as stack:
        if arena.contender is QUEUETY_STEPS:
            slots = settings.slots // settings.processes
            flags = f"--workers={settings.processes}", f"--concurrency={slots}"
            stack.enter_context(arena.worker(*flags))
            registered = "SELECT count(*) FROM queuety.step_worker"
            arena.wait_until(lambda: arena.value(registered) == settings.processes)
        else:
            for _ in range(settings.processes):
                stack.enter_context(arena.worker(settings.as_argument()))
            arena.wait_until(lambda: arena.tally("READY") == settings.processes)
        yield
