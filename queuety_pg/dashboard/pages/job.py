"""One job's page, and the actions on that job."""

from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, path_id, queuety_of
from queuety_pg.dashboard.timeline import Timeline
from queuety_pg.database import queries
from queuety_pg.values.checks import to_name
from queuety_pg.values.errors import InvalidInput, QueuetyError

_LARGEST_SIGNAL_FORM = 4 * 1024 * 1024  # A value may have 1 MiB, and a form spells a byte in three.


async def job(request: Request) -> Response:
    return await job_page(request)


async def job_page(
    request: Request, code: int = 200, refused: dict[str, str] | None = None
) -> Response:
    """`refused` is a signal that could not be sent, to show again in its form."""
    job_id = path_id(request)
    fields = await ask(request, queries.inspect(job_id, returns=dict[str, msgspec.Raw] | None))
    if fields is None:
        raise HTTPException(404, f"There is no job {job_id}. It may have been purged.")
    # These stay JSON text: decoding would round long numbers, and take long over a large payload.
    documents = {key: bytes(fields.pop(key)) for key in ("payload", "result", "progress")}
    job: dict[str, Any] = {
        "steps": _with_json_text(fields.pop("steps"), "result"),
        "signals": _with_json_text(fields.pop("signals"), "value"),
    }
    job |= {key: msgspec.json.decode(value) for key, value in fields.items()}
    job["in_front"] = [job["job_in_front"]] if "job_in_front" in job else []
    related_ids = {*job["in_front"], *job["parents"], *job["children"]}
    relatives = await ask(request, queries.dashboard_jobs(list(related_ids)))
    return render(
        request,
        "job",
        code,
        here=f"/jobs/{job_id}",
        job=job,
        relatives=relatives,
        timeline=Timeline(job["steps"]),
        refused=refused,
        **documents,
    )


def _with_json_text(objects: msgspec.Raw, kept: str) -> list[dict[str, Any]]:
    """Decodes an array of objects, but for one key of each."""
    return [
        {k: bytes(v).decode() if k == kept else msgspec.json.decode(v) for k, v in each.items()}
        for each in msgspec.json.decode(objects, type=list[dict[str, msgspec.Raw]])
    ]


@action
async def retry(request: Request, form: dict[str, str]) -> Notice:
    job_id = path_id(request)
    if await queuety_of(request).aretry(job_id):
        return Notice(f"Job {job_id} will run again.")
    return Notice(f"Job {job_id} is not buried, so nothing changed.", is_error=True)


@action
async def cancel(request: Request, form: dict[str, str]) -> Notice:
    job_id = path_id(request)
    if await queuety_of(request).acancel(job_id):
        return Notice(f"Cancelled job {job_id}.")
    return Notice(
        f"Job {job_id} has finished or is being cancelled, so nothing changed.", is_error=True
    )


@action(largest_form=_LARGEST_SIGNAL_FORM)
async def signal(request: Request, form: dict[str, str]) -> Notice | Response:
    """If the signal is not sent, the job's page comes back with what was typed."""
    job_id, name = path_id(request), to_name("name", request.query_params.get("name", ""))
    typed = form.get("value", "")
    try:
        if await queuety_of(request).asignal(job_id, name, _json_value(typed)):
            return Notice(f"Sent the signal {name} to job {job_id}.")
        code, problem = 409, "Nothing was sent: the job has completed or was cancelled."
    except InvalidInput as error:
        code, problem = 400, f"Nothing was sent: {error}."
    except QueuetyError as error:  # not 503, whose page would refresh from this address
        code, problem = 502, f"That failed: {error}."
    refused = {"name": name, "typed": typed, "problem": problem}
    return await job_page(request, code, refused)


def _json_value(typed: str) -> msgspec.Raw | None:
    """It stays JSON, so that its numbers keep all of their digits."""
    try:
        return msgspec.json.decode(typed, type=msgspec.Raw) if typed.strip() else None
    except RecursionError:
        raise InvalidInput("the value is nested too deeply") from None
    except msgspec.DecodeError as error:
        example = '{"by": "Ada"}, "some text" or true'
        raise InvalidInput(f"the value must be JSON, such as {example} ({error})") from None


ROUTES = [
    Route("/jobs/{id}", job),
    Route("/jobs/{id}/retry", retry, methods=["POST"]),
    Route("/jobs/{id}/cancel", cancel, methods=["POST"]),
    Route("/jobs/{id}/signal", signal, methods=["POST"]),
]
