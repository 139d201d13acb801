"""Editing a job's payload. The form has a page to itself, which no refresh touches."""

import re

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.pages.job import read_job
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, parse_json, path_id
from queuety_pg.database import queries
from queuety_pg.values.errors import InvalidInput, QueuetyError
from queuety_pg.values.payloads import MAX_BYTES

_LARGEST_SHOWN = 256 * 1024  # bytes; browsers are slow to type in a much larger field
_LARGEST_FORM = 4 * MAX_BYTES  # A form spells a byte in three.
# Pages spell these out in a way that JSON does not know, and jsonb's text leaves them as they are.
_CONTROLS = re.compile("[\x7f-\x9f]")


async def editor(request: Request) -> Response:
    if request.app.state.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    job = await read_job(request)
    if job["status"] not in ("pending", "buried"):
        raise HTTPException(
            409, f"Job {job['id']} is {job['status']}. Only a pending or buried job can be edited."
        )
    # The field never holds a part of a payload, which could then be saved as all of it.
    if len(job["payload"]) > _LARGEST_SHOWN:
        return _form(request, 200, "", unshown_bytes=len(job["payload"]))
    return _form(request, 200, msgspec.json.format(job["payload"].decode()))


@action(largest_form=_LARGEST_FORM)
async def save(request: Request, form: dict[str, str]) -> Notice | Response:
    job_id, typed = path_id(request), form.get("payload", "")
    try:
        if await ask(request, queries.set_payload(job_id, parse_json("the payload", typed))):
            return Notice(f"Saved the payload of job {job_id}.", go_to=f"/jobs/{job_id}")
        code, problem = 409, f"Nothing was saved: job {job_id} is no longer pending or buried."
    except InvalidInput as error:
        code, problem = 400, f"Nothing was saved: {error}."
    except QueuetyError as error:
        code, problem = 502, f"That failed: {error}."
    return _form(request, code, typed, problem)


def _form(
    request: Request, code: int, text: str, problem: str | None = None, unshown_bytes: int = 0
) -> Response:
    """It asks the database nothing, so that what was typed comes back in an outage too."""
    return render(
        request,
        "payload",
        code,
        refreshes=False,
        job_id=path_id(request),
        text=_CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text),
        problem=problem,
        unshown_bytes=unshown_bytes,
    )


ROUTES = [
    Route("/jobs/{id}/payload", editor),
    Route("/jobs/{id}/payload", save, methods=["POST"]),
]
