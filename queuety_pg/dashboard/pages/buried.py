"""Buried jobs, by what buried them."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.formatting import counted
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, query_id, query_name, refuse_unusable, unusable
from queuety_pg.database import queries
from queuety_pg.values.checks import refuse
from queuety_pg.values.job_filter import JobFilter


async def buried(request: Request) -> Response:
    queue, before = query_name(request, "queue"), query_id(request, "before")
    skipped = query_id(request, "skipped") or 0
    found = await ask(request, queries.dashboard_buried(queue, before, skipped))
    ignored = unusable(request.query_params.multi_items(), ("queue", "before", "skipped", "exact"))
    return render(
        request, "buried", queue=queue, before=before, skipped=skipped, ignored=ignored, **found
    )


@action
async def retry_matching(request: Request, form: dict[str, str]) -> Notice:
    """Version 0.1's pages post here. Its `error` is a whole type or message, and never a part."""
    refuse_unusable(unusable(request.query_params.multi_items(), ("queue", "handler", "error")))
    error = request.query_params.get("error") or None
    if error and "\0" in error:
        refuse("error", "text without NUL", error)
    queue, handler = query_name(request, "queue"), query_name(request, "handler")
    matched = retried = 0
    before = None
    while True:
        step = await ask(request, queries.dashboard_retry_matching([queue, handler, error], before))
        matched += step["matched"]
        retried += step["retried"]
        if (before := step["next"]) is None:
            break
    notice = f"Retried {counted(retried, 'job')}."
    if left := matched - retried:
        notice += f" Left {left:,} with an unfinished twin, a cancelled batch or another status."
    wanted = JobFilter(status="buried", queue=queue, handler=handler, error_is=error)
    return Notice(notice, is_error=not retried, filter=wanted.to_json())


ROUTES = [
    Route("/buried", buried),
    Route("/buried/retry", retry_matching, methods=["POST"]),
]
