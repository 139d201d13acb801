"""The pages: each asks the database, and hands the answers to a template."""

import asyncio
from typing import Any, get_args

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from queuety_pg.dashboard.charts import PERIODS, Activity
from queuety_pg.dashboard.health import find_concerns, total
from queuety_pg.dashboard.rendering import link, render
from queuety_pg.dashboard.requests import (
    ask,
    job_filter,
    path_id,
    query_choice,
    query_id,
    query_name,
)
from queuety_pg.dashboard.timeline import Timeline
from queuety_pg.database import queries
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.records import Status

_STATUSES: tuple[str, ...] = get_args(Status)
_PAGE = 50
_PREVIEW_ROWS = 5  # of a list that has a page of its own
_MOST_LIMITS = 200
_SCHEDULES = queries.list_schedules().returning(list[dict[str, Any]])


async def overview(request: Request) -> Response:
    period = PERIODS[query_choice(request, "period", tuple(PERIODS)) or "1h"]
    state, events, limits, schedules, batches = await asyncio.gather(
        ask(request, queries.overview()),
        ask(request, queries.dashboard_activity(period.bucket_seconds, period.buckets)),
        ask(request, queries.dashboard_limits(_PREVIEW_ROWS)),
        ask(request, _SCHEDULES),
        ask(request, queries.dashboard_batches(None, _PREVIEW_ROWS)),
    )
    activity = Activity(period, events)
    return render(
        request,
        "overview",
        queues=state["queues"],
        workers=state["workers"],
        totals={key: total(state["queues"], key) for key in ("due", *_STATUSES)},
        concerns=find_concerns(state, schedules, activity),
        periods=PERIODS,
        activity=activity,
        failing=events["failing"],
        limits=limits,
        schedules=_soonest_first(schedules)[:_PREVIEW_ROWS],
        batches=batches,
    )


async def jobs(request: Request) -> Response:
    if job_id := query_id(request, "id"):
        return RedirectResponse(link(request, f"/jobs/{job_id}"), 303)
    wanted = job_filter(request)
    status = query_choice(request, "status", _STATUSES)
    before = query_id(request, "before")
    if not wanted["error"]:
        call = queries.list_jobs(wanted["queue"], status, wanted["handler"], before, _PAGE)
    elif status == "buried":
        call = queries.dashboard_buried_jobs(list(wanted.values()), before, _PAGE)
    else:
        raise InvalidInput("only buried jobs can be filtered by error; add status=buried")
    found = await ask(request, call)
    return render(
        request, "jobs", statuses=_STATUSES, status=status, wanted=wanted, before=before, **found
    )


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


async def buried(request: Request) -> Response:
    queue = query_name(request, "queue")
    groups = await ask(request, queries.dashboard_buried_groups(queue))
    return render(request, "buried", groups=groups, queue=queue)


async def limits(request: Request) -> Response:
    found = await ask(request, queries.dashboard_limits(_MOST_LIMITS))
    return render(request, "limits", limits=found, is_cut=len(found) == _MOST_LIMITS)


async def schedules(request: Request) -> Response:
    found = await ask(request, _SCHEDULES)
    return render(request, "schedules", schedules=_soonest_first(found))


async def batches(request: Request) -> Response:
    before = query_id(request, "before")
    found = await ask(request, queries.dashboard_batches(before, _PAGE + 1))
    last_id = found[_PAGE - 1]["id"] if len(found) > _PAGE else None
    return render(request, "batches", batches=found[:_PAGE], before=before, next=last_id)


def _soonest_first(schedules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(schedules, key=lambda schedule: schedule["next_at"] or "")
