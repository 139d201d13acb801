"""Limits and budgets, with their use."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask
from queuety_pg.database import queries

_MOST_LIMITS = 200


async def limits(request: Request) -> Response:
    found = await ask(request, queries.dashboard_limits(_MOST_LIMITS))
    return render(request, "limits", limits=found, is_cut=len(found) == _MOST_LIMITS)


ROUTES = [
    Route("/limits", limits),
]
