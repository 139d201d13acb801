"""The first page, its lists of queues and of failures in full, and the pausing of queues."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.charts import PERIODS, Chart, Period
from queuety_pg.dashboard.health import find_concerns
from queuety_pg.dashboard.limit_kinds import LIMIT_KINDS
from queuety_pg.dashboard.lists import query_page, query_text
from queuety_pg.dashboard.pages.schedules import read_schedules
from queuety_pg.dashboard.queue_counts import FIGURES, as_in_backlog, reconciled, total, with_counts
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, query_choice, queuety_of
from queuety_pg.database import queries

# How much the overview shows of the lists that have pages of their own.
_PREVIEW_ROWS = 5
_PREVIEW_FAILURES = 6
_PREVIEW_QUEUES = 25


async def overview(request: Request) -> Response:
    period = _period(request)
    state, completed, failed, limits, schedules, batches = await asyncio.gather(
        ask(request, queries.overview()),
        _read_completions(request, period, _PREVIEW_QUEUES),
        _read_failures(request, period, _PREVIEW_FAILURES, _PREVIEW_QUEUES),
        ask(request, queries.find_limits(most=_PREVIEW_ROWS)),
        read_schedules(request),
        ask(request, queries.find_batches(most=_PREVIEW_ROWS)),
    )
    queues = [as_in_backlog(queue) for queue in state["queues"]]
    completions, failures = Chart(period, completed), Chart(period, failed)
    totals = {figure: total(queues, figure) for figure in FIGURES}
    totals["completed"] = reconciled(totals["completed"], completions.series())
    return render(
        request,
        "overview",
        queues=with_counts(queues[:_PREVIEW_QUEUES], queues, completions),
        queue_count=len(queues),
        workers=state["workers"],
        silent_workers=state["silent_workers"],
        totals=totals,
        concerns=find_concerns(state, schedules, completions, failures),
        periods=PERIODS,
        period=period,
        completions=completions,
        failures=failures,
        failing=failed,
        limits=limits,
        kinds=LIMIT_KINDS,
        schedules=schedules[:_PREVIEW_ROWS],
        batches=batches["batches"],
    )


async def all_queues(request: Request) -> Response:
    period, search, page = _period(request), query_text(request, "search"), query_page(request)
    most_queues = None if search else page.end
    state, completed, failed = await asyncio.gather(
        ask(request, queries.overview()),
        _read_completions(request, period, most_queues),
        _read_failures(request, period, 0, most_queues),
    )
    queues = [as_in_backlog(queue) for queue in state["queues"]]
    found = [queue for queue in queues if (search or "").lower() in queue["queue"].lower()]
    completions = Chart(period, completed)
    return render(
        request,
        "queues",
        queues=with_counts(found[page.start : page.end], queues, completions),
        queue_count=len(found),
        search=search,
        shown=page,
        period=period,
        completions=completions,
        failures=Chart(period, failed),
    )


async def all_failures(request: Request) -> Response:
    period, page = _period(request), query_page(request)
    failing = await _read_failures(request, period, page.end, most_queues=1)
    return render(request, "failures", failing=failing, shown=page, periods=PERIODS, period=period)


def _period(request: Request) -> Period:
    return PERIODS[query_choice(request, "period", tuple(PERIODS)) or "1h"]


async def _read_completions(
    request: Request, period: Period, most_queues: int | None
) -> dict[str, Any]:
    call = queries.dashboard_completions(period.bucket_seconds, period.buckets, most_queues)
    return await ask(request, call)


async def _read_failures(
    request: Request, period: Period, kinds: int, most_queues: int | None
) -> dict[str, Any]:
    call = queries.dashboard_failures(period.bucket_seconds, period.buckets, kinds, most_queues)
    return await ask(request, call)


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
    Route("/failures", all_failures),
    Route("/queues", all_queues),
    Route("/queues/pause", pause, methods=["POST"]),
    Route("/queues/resume", resume, methods=["POST"]),
]
