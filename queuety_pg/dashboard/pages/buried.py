"""Buried jobs, by what buried them."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.formatting import counted
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, job_filter, query_name
from queuety_pg.database import queries


async def buried(request: Request) -> Response:
    queue = query_name(request, "queue")
    groups = await ask(request, queries.dashboard_buried_groups(queue))
    return render(request, "buried", groups=groups, queue=queue)


@action
async def retry_matching(request: Request, form: dict[str, str]) -> Notice:
    wanted = list(job_filter(request).values())
    matched = retried = 0
    before = None
    while True:
        step = await ask(request, queries.dashboard_retry_matching(wanted, before))
        matched += step["matched"]
        retried += step["retried"]
        if (before := step["next"]) is None:
            break
    notice = f"Retried {counted(retried, 'job')}."
    if matched > retried:
        notice += f" Left {matched - retried:,} with an unfinished twin, or no longer buried."
    return Notice(notice, is_error=not retried)


ROUTES = [
    Route("/buried", buried),
    Route("/buried/retry", retry_matching, methods=["POST"]),
]
