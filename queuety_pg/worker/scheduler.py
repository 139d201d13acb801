"""Advancing schedules. Every supervisor does it, and the database lets one succeed at each tick."""

import asyncio
import math
from datetime import datetime
from typing import Any

from queuety_pg.database import queries
from queuety_pg.logs import logger
from queuety_pg.values.cron import next_tick
from queuety_pg.values.errors import InvalidInput
from queuety_pg.worker.connection import WorkerConnection


async def run_scheduler(connection: WorkerConnection, poll_interval: float) -> None:
    while True:
        await asyncio.sleep(min(await advance_due_schedules(connection), poll_interval, 5))


async def advance_due_schedules(connection: WorkerConnection) -> float:
    """Returns the seconds until there will be more to do.

    It ends once every due schedule has had its turn, even if the first are due again by then.
    """
    advanced: set[tuple[str, bool]] = set()
    while True:
        reply = await connection.run_with_retries(queries.due_schedules())
        # Another worker may have stopped a schedule only because it lacked the time zone.
        resumed = [tick for tick in map(_tick, reply["stopped"]) if not tick["error"]]
        ticks = [*map(_tick, reply["due"]), *resumed]
        turns = {(tick["due"]["name"], tick["due"]["tick"] is None) for tick in ticks}
        if turns <= advanced:
            wait = math.inf if reply["wait"] is None else float(reply["wait"])
            return 0 if reply["due"] else wait
        advanced |= turns
        for tick in ticks:
            if tick["error"]:
                logger.error("schedule %s has stopped: %s", tick["due"]["name"], tick["error"])
        await connection.run_with_retries(queries.advance_schedules(ticks))


def _tick(due: dict[str, Any]) -> dict[str, Any]:
    following = error = None
    try:
        if due["cron"] is not None:
            after = datetime.fromisoformat(due["after"])
            following = next_tick(due["cron"], due["timezone"], after).isoformat()
    except InvalidInput as problem:
        error = str(problem)
    return {"due": due, "following": following, "error": error}
