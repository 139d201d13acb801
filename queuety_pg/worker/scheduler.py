"""Advancing schedules. Every supervisor does it, and the database lets one succeed at each tick."""

import asyncio
import math
from datetime import datetime
from typing import Any

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.logs import logger
from queuety_pg.values.cron import next_tick
from queuety_pg.values.errors import InvalidInput
from queuety_pg.worker.connection import WorkerConnection

_PAUSE_AFTER_CONTENTION = 0.1


async def run_scheduler(connection: WorkerConnection, poll_interval: float) -> None:
    while True:
        await asyncio.sleep(min(await advance_due_schedules(connection), poll_interval, 5))


async def advance_due_schedules(connection: WorkerConnection) -> float:
    """Returns the seconds until there will be more to do."""
    while True:
        reply = await connection.run_with_retries(queries.due_schedules())
        if not reply["due"]:
            return math.inf if reply["wait"] is None else float(reply["wait"])
        advanced = [await connection.run_with_retries(_advance(due)) for due in reply["due"]]
        if not all(advanced):
            return _PAUSE_AFTER_CONTENTION


def _advance(due: dict[str, Any]) -> Call[bool]:
    following = error = None
    try:
        if due["cron"] is not None:
            after = datetime.fromisoformat(due["after"])
            following = next_tick(due["cron"], due["timezone"], after)
    except InvalidInput as problem:
        error = str(problem)
        logger.error("schedule %s has stopped: %s", due["name"], error)
    return queries.advance_schedule(due, following, error)
