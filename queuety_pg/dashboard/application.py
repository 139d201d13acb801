"""The ASGI app: its routes, and what becomes of errors."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from queuety_pg.app import Queuety
from queuety_pg.dashboard.deadline import Deadline
from queuety_pg.dashboard.guard import Authorize, Guard
from queuety_pg.dashboard.mounting import MountedApp
from queuety_pg.dashboard.pages import (
    batches,
    bulk,
    buried,
    job,
    job_actions,
    jobs,
    limits,
    overview,
    payload,
    schedules,
)
from queuety_pg.dashboard.problems import is_outage
from queuety_pg.dashboard.rendering import render
from queuety_pg.values.checks import refuse
from queuety_pg.values.errors import InvalidInput, QueuetyError


def create_dashboard(app: Queuety, *, authorize: Authorize, read_only: bool = False) -> ASGIApp:
    """The dashboard as an ASGI app, to mount under any prefix.

    `authorize`, sync or async, is given every Starlette request. It returns whether to let it in,
    or a response to send instead, such as a redirect to your login page.
    """
    if not isinstance(app, Queuety):
        refuse("app", "a Queuety app", app)
    if not callable(authorize):
        refuse(
            "authorize", "a function that takes a request and says whether to allow it", authorize
        )

    dashboard = MountedApp(
        routes=[
            *overview.ROUTES,
            *jobs.ROUTES,
            *job.ROUTES,
            *job_actions.ROUTES,
            *payload.ROUTES,
            *bulk.ROUTES,
            *buried.ROUTES,
            *limits.ROUTES,
            *schedules.ROUTES,
            *batches.ROUTES,
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(Guard, authorize=authorize)],
        exception_handlers={HTTPException: _explain, QueuetyError: _explain},
    )
    dashboard.state.queuety = app
    dashboard.state.read_only = read_only
    dashboard.state.deadline = Deadline()
    return dashboard


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = render(request, "error", error.status_code, message=error.detail)
        response.headers.update(error.headers or {})
        return response
    if is_outage(error):
        message = "the database is unavailable."
        return render(request, "error", 503, message=message, details=str(error))
    status = 400 if isinstance(error, InvalidInput) else 503
    return render(request, "error", status, message=str(error))
