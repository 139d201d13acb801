"""The list of schedules, and running, pausing and resuming them."""

from datetime import datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, query_choice, query_name
from queuety_pg.database import queries
from queuety_pg.values.checks import to_optional_name
from queuety_pg.values.cron import wall_time

_PAGE_ROWS = 50
_PREVIEW_ROWS = 5


async def schedules(request: Request) -> Response:
    search = to_optional_name("search", request.query_params.get("search", "").strip() or None)
    show = query_choice(request, "show", ("problems", "paused"))
    after = query_name(request, "after")
    found = await ask(request, queries.dashboard_schedules(search, show, after, _PAGE_ROWS))
    found["schedules"] = _with_wall_times(found["schedules"])
    return render(request, "schedules", search=search, show=show, after=after, **found)


async def read_schedules(request: Request) -> list[dict[str, Any]]:
    """For the overview: a few that have problems, and then a few others, soonest first."""
    return _with_wall_times(await ask(request, queries.dashboard_notable_schedules(_PREVIEW_ROWS)))


def _with_wall_times(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for each in found:
        tick = each["next_at"]
        each["next_in_zone"] = tick and wall_time(datetime.fromisoformat(tick), each["timezone"])
    return found


@action
async def run(request: Request, form: dict[str, str]) -> Notice:
    name = request.query_params.get("name", "")
    job_id = await ask(request, queries.run_schedule(name))
    return Notice(f"Schedule {name} has dispatched job {job_id}.")


@action
async def pause(request: Request, form: dict[str, str]) -> Notice:
    name = request.query_params.get("name", "")
    if await ask(request, queries.pause_schedule(name)):
        return Notice(f"Paused schedule {name}. Jobs that it has made still run.")
    return Notice(f"Schedule {name} was paused already.", is_error=True)


@action
async def resume(request: Request, form: dict[str, str]) -> Notice:
    name = request.query_params.get("name", "")
    if await ask(request, queries.resume_schedule(name)):
        return Notice(f"Resumed schedule {name}, from its next tick.")
    return Notice(f"Schedule {name} was not paused.", is_error=True)


ROUTES = [
    Route("/schedules", schedules),
    Route("/schedules/run", run, methods=["POST"]),
    Route("/schedules/pause", pause, methods=["POST"]),
    Route("/schedules/resume", resume, methods=["POST"]),
]
