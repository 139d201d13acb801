"""The list of batches, and their cancellation."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.lists import query_text
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, path_id, query_id, queuety_of
from queuety_pg.database import queries


async def batches(request: Request) -> Response:
    batch_id = query_id(request, "id")
    search = f"#{batch_id}" if batch_id else query_text(request, "search")
    running_before, before = query_id(request, "running_before"), query_id(request, "before")
    found = await ask(request, queries.find_batches(search, running_before, before))
    return render(
        request,
        "batches",
        batches=found["batches"],
        search=search,
        is_first=not (running_before or before),
        next=found["next"],
    )


@action
async def cancel_batch(request: Request, form: dict[str, str]) -> Notice:
    batch_id = path_id(request)
    if await queuety_of(request).acancel_batch(batch_id):
        return Notice(f"Cancelled batch {batch_id}.")
    return Notice(
        f"Batch {batch_id} has finished or was cancelled, so nothing changed.", is_error=True
    )


ROUTES = [
    Route("/batches", batches),
    Route("/batches/{id}/cancel", cancel_batch, methods=["POST"]),
]
