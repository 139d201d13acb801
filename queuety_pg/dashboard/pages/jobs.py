"""The list of jobs."""

from typing import get_args

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from queuety_pg.dashboard.rendering import link, render
from queuety_pg.dashboard.requests import ask, job_filter, query_choice, query_id
from queuety_pg.database import queries
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.records import Status

_STATUSES: tuple[str, ...] = get_args(Status)
_PAGE = 50


async def jobs(request: Request) -> Response:
    if job_id := query_id(request, "id"):
        return RedirectResponse(link(request, f"/jobs/{job_id}"), 303)
    wanted = job_filter(request)
    status = query_choice(request, "status", _STATUSES)
    before = query_id(request, "before")
    if not wanted["error"]:
        call = queries.list_jobs(wanted["queue"], status, wanted["handler"], before, _PAGE)
    elif status == "buried":
        call = queries.dashboard_buried_jobs(list(wanted.values()), before, _PAGE)
    else:
        raise InvalidInput("only buried jobs can be filtered by error; add status=buried")
    found = await ask(request, call)
    return render(
        request, "jobs", statuses=_STATUSES, status=status, wanted=wanted, before=before, **found
    )


ROUTES = [
    Route("/jobs", jobs),
]
