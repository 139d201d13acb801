"""Advancing schedules. Every supervisor does it, and the database lets one succeed at each tick."""

import asyncio
import math
from datetime import datetime
from typing import Any

from queuety_pg.calls import Call
from queuety_pg.cron import next_tick
from queuety_pg.errors import InvalidInput
from queuety_pg.logs import logger
from queuety_pg.payloads import to_json
from queuety_pg.worker.link import Link

_AFTER_A_RIVAL = 0.1


async def keep_schedules(link: Link, poll_interval: float) -> None:
    while True:
        await asyncio.sleep(min(await advance_due_schedules(link), poll_interval, 5))


async def advance_due_schedules(link: Link) -> float:
    """Returns the seconds until there will be more to do."""
    while True:
        reply = await link.insist(Call[dict[str, Any]]("queuety.due_schedules()"))
        if not reply["due"]:
            return math.inf if reply["wait"] is None else float(reply["wait"])
        advanced = [await link.insist(_advance(due)) for due in reply["due"]]
        if not all(advanced):
            return _AFTER_A_RIVAL


def _advance(due: dict[str, Any]) -> Call[bool]:
    following = error = None
    try:
        if due["cron"] is not None:
            after = datetime.fromisoformat(due["after"])
            following = next_tick(due["cron"], due["timezone"], after)
    except InvalidInput as problem:
        error = str(problem)
        logger.error("schedule %s has stopped: %s", due["name"], error)
    return Call("queuety.advance_schedule(%s, %s, %s)", [to_json(due), following, error])
