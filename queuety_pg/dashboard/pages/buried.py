"""Buried jobs, by what buried them."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.formatting import counted
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, query_id, query_name
from queuety_pg.database import queries
from queuety_pg.values.checks import refuse


async def buried(request: Request) -> Response:
    queue, before = query_name(request, "queue"), query_id(request, "before")
    skipped = query_id(request, "skipped") or 0
    found = await ask(request, queries.dashboard_buried(queue, before, skipped))
    return render(request, "buried", queue=queue, before=before, skipped=skipped, **found)


@action
async def retry_matching(request: Request, form: dict[str, str]) -> Notice:
    """Version 0.1's pages post here. Its `error` is a whole type or message, and never a part."""
    error = request.query_params.get("error") or None
    if error and "\0" in error:
        refuse("error", "text without NUL", error)
    wanted = [query_name(request, "queue"), query_name(request, "handler"), error]
    matched = retried = 0
    before = None
    while True:
        step = await ask(request, queries.dashboard_retry_matching(wanted, before))
        matched += step["matched"]
        retried += step["retried"]
        if (before := step["next"]) is None:
            break
    notice = f"Retried {counted(retried, 'job')}."
    if left := matched - retried:
        notice += f" Left {left:,} with an unfinished twin, a cancelled batch or another status."
    return Notice(notice, is_error=not retried)


ROUTES = [
    Route("/buried", buried),
    Route("/buried/retry", retry_matching, methods=["POST"]),
]
