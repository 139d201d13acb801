"""The list of schedules."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask
from queuety_pg.database import queries


async def schedules(request: Request) -> Response:
    return render(request, "schedules", schedules=await read_schedules(request))


async def read_schedules(request: Request) -> list[dict[str, Any]]:
    """Soonest first."""
    found = await ask(request, queries.list_schedules().returning(list[dict[str, Any]]))
    return sorted(found, key=lambda schedule: schedule["next_at"] or "")


ROUTES = [
    Route("/schedules", schedules),
]
