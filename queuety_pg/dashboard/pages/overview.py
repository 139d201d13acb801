"""The first page, and the pausing of queues."""

import asyncio
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.charts import PERIODS, Activity
from queuety_pg.dashboard.health import find_concerns, total
from queuety_pg.dashboard.pages.schedules import read_schedules
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import (
    ask,
    query_choice,
    queuety_of,
)
from queuety_pg.database import queries
from queuety_pg.values.records import Status

_STATUSES: tuple[str, ...] = get_args(Status)
_PREVIEW_ROWS = 5  # of a list that has a page of its own


async def overview(request: Request) -> Response:
    period = PERIODS[query_choice(request, "period", tuple(PERIODS)) or "1h"]
    state, events, limits, schedules, batches = await asyncio.gather(
        ask(request, queries.overview()),
        ask(request, queries.dashboard_activity(period.bucket_seconds, period.buckets)),
        ask(request, queries.dashboard_limits(_PREVIEW_ROWS)),
        read_schedules(request),
        ask(request, queries.dashboard_batches(None, _PREVIEW_ROWS)),
    )
    activity = Activity(period, events)
    return render(
        request,
        "overview",
        queues=state["queues"],
        workers=state["workers"],
        totals={key: total(state["queues"], key) for key in ("due", *_STATUSES)},
        concerns=find_concerns(state, schedules, activity),
        periods=PERIODS,
        activity=activity,
        failing=events["failing"],
        limits=limits,
        schedules=schedules[:_PREVIEW_ROWS],
        batches=batches,
    )


@action
async def pause(request: Request, form: dict[str, str]) -> Notice:
    queue = request.query_params.get("queue", "")
    await queuety_of(request).apause(queue)
    return Notice(f"Paused {queue}. Its running jobs will finish.")


@action
async def resume(request: Request, form: dict[str, str]) -> Notice:
    queue = request.query_params.get("queue", "")
    await queuety_of(request).aresume(queue)
    return Notice(f"Resumed {queue}.")


ROUTES = [
    Route("/", overview),
    Route("/queues/pause", pause, methods=["POST"]),
    Route("/queues/resume", resume, methods=["POST"]),
]
