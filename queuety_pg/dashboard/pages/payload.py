"""Editing a job's payload. The form has a page to itself, which no refresh touches."""

import re
from dataclasses import dataclass

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.pages.job import Job, read_job
from queuety_pg.dashboard.problems import why_it_failed
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, parse_json, path_id
from queuety_pg.database import queries
from queuety_pg.values.errors import InvalidInput, QueuetyError
from queuety_pg.values.payloads import MAX_BYTES

_LARGEST_SHOWN = 256 * 1024  # bytes; browsers are slow to type in a much larger field
_LARGEST_FORM = 4 * MAX_BYTES  # A form spells a byte in three.
# Pages spell these out in a way that JSON does not know, and jsonb's text leaves them as they are.
_CONTROLS = re.compile("[\x7f-\x9f]")


@dataclass(frozen=True)
class Form:
    text: str
    version: str  # of the payload that saving may replace
    problem: str | None = None
    unshown_bytes: int = 0
    newer: bytes | None = None  # the payload that somebody else has stored meanwhile


async def editor(request: Request) -> Response:
    if request.app.state.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    version, job = await _read(request)
    if job["status"] not in ("pending", "buried"):
        raise HTTPException(
            409, f"Job {job['id']} is {job['status']}. Only a pending or buried job can be edited."
        )
    # The field never holds a part of a payload, which could then be saved as all of it.
    if len(job["payload"]) > _LARGEST_SHOWN:
        return _show(request, 200, Form("", version, unshown_bytes=len(job["payload"])))
    return _show(request, 200, Form(msgspec.json.format(job["payload"].decode()), version))


async def _read(request: Request) -> tuple[str, Job]:
    """The version comes first, so that it is never that of a newer payload than the one shown."""
    version = await ask(request, queries.dashboard_payload_version(path_id(request)))
    return version or "", await read_job(request)


@action(largest_form=_LARGEST_FORM)
async def save(request: Request, form: dict[str, str]) -> Notice | Response:
    job_id, typed, version = path_id(request), form.get("payload", ""), form.get("version", "")
    try:
        payload = parse_json("the payload", typed)
        outcome = await ask(request, queries.dashboard_set_payload(job_id, payload, version))
        if outcome == "saved":
            return Notice(f"Saved the payload of job {job_id}.", go_to=f"/jobs/{job_id}")
        if outcome == "changed":
            version, job = await _read(request)
            problem = "Nothing was saved: the payload has changed since you opened it."
            return _show(request, 409, Form(typed, version, problem, newer=job["payload"]))
        code, problem = 409, f"Nothing was saved: job {job_id} is no longer pending or buried."
    except InvalidInput as error:
        code, problem = 400, f"Nothing was saved: {why_it_failed(error)}"
    except QueuetyError as error:
        code, problem = 502, f"That failed: {why_it_failed(error)}"
    return _show(request, code, Form(typed, version, problem))


def _show(request: Request, code: int, form: Form) -> Response:
    """It asks the database nothing, so that what was typed comes back in an outage too."""
    text = _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", form.text)
    return render(
        request, "payload", code, refreshes=False, job_id=path_id(request), form=form, text=text
    )


ROUTES = [
    Route("/jobs/{id}/payload", editor),
    Route("/jobs/{id}/payload", save, methods=["POST"]),
]
