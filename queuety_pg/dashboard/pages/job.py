"""One job's page."""

from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.formatting import counted
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, path_id
from queuety_pg.dashboard.timeline import Timeline
from queuety_pg.database import queries
from queuety_pg.dispatching.verbs import VERBS

Job = dict[str, Any]

_MOST_DESCENDANTS = 5_000


async def job(request: Request) -> Response:
    return await job_page(request)


async def job_page(
    request: Request, code: int = 200, refused: dict[str, str] | None = None
) -> Response:
    """`refused` is a signal that could not be sent, to show again in its form."""
    job = await read_job(request)
    job["in_front"] = [job["job_in_front"]] if "job_in_front" in job else []
    related_ids = {*job["in_front"], *job["parents"], *job["children"]}
    relatives = await ask(request, queries.dashboard_jobs(list(related_ids)))
    actions = await ask(request, queries.dashboard_actions(job["id"], _MOST_DESCENDANTS + 1))
    return render(
        request,
        "job",
        code,
        here=f"/jobs/{job['id']}",
        job=job,
        verbs=[verb for name, verb in VERBS.items() if name in actions],
        descendants={name: _descendants(count) for name, count in actions.items() if count},
        relatives=relatives,
        timeline=Timeline(job["steps"]),
        refused=refused,
    )


def _descendants(count: int) -> str:
    shown = counted(min(count, _MOST_DESCENDANTS), "descendant")
    return f"over {shown}" if count > _MOST_DESCENDANTS else shown


async def read_job(request: Request) -> Job:
    """What users have stored stays JSON text: decoding would round long numbers, and take long
    over a large payload."""
    job_id = path_id(request)
    fields = await ask(request, queries.inspect(job_id, returns=dict[str, msgspec.Raw] | None))
    if fields is None:
        raise HTTPException(404, f"There is no job {job_id}. It may have been purged.")
    job: Job = {key: bytes(fields.pop(key)) for key in ("payload", "result", "progress")}
    job["options_text"] = bytes(fields["options"])
    for key, kept in [("steps", "result"), ("signals", "value"), ("actions", "old_payload")]:
        job[key] = _with_json_text(fields.pop(key), kept)
    return job | {key: msgspec.json.decode(value) for key, value in fields.items()}


def _with_json_text(objects: msgspec.Raw, kept: str) -> list[dict[str, Any]]:
    """Decodes an array of objects, but for one key of each."""
    return [
        {k: bytes(v).decode() if k == kept else msgspec.json.decode(v) for k, v in each.items()}
        for each in msgspec.json.decode(objects, type=list[dict[str, msgspec.Raw]])
    ]


ROUTES = [
    Route("/jobs/{id}", job),
]
