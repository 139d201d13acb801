"""Actions on all the jobs that match a filter, each behind a question.

The question's form carries the ids that it counted, so a job that matches only later is spared.
"""

import asyncio
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.filters import TypedFilter
from queuety_pg.dashboard.formatting import counted
from queuety_pg.dashboard.id_ranges import from_ranges, to_ranges
from queuety_pg.dashboard.outcomes import carry_out
from queuety_pg.dashboard.problems import why_it_failed
from queuety_pg.dashboard.rendering import link, render
from queuety_pg.dashboard.requests import ask, queuety_of, refuse_unusable
from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.dispatching import selection
from queuety_pg.dispatching.verbs import CANCEL, DISCARD, RETRY, RUN_NOW, SKIP, VERBS, Verb
from queuety_pg.values.job_filter import JobFilter

_MOST_JOBS = 100_000
_LARGEST_FORM = _MOST_JOBS * 24  # An id has up to 19 digits, and a form spells a comma in three.
_QUICK_TO_COUNT = 5_000  # stored jobs
_EXAMPLES = 5
_BY_STATUS = {
    "pending": [RUN_NOW, SKIP, DISCARD, CANCEL],
    "processing": [CANCEL],
    "buried": [RETRY, SKIP, DISCARD],
}


def verbs_for(wanted: JobFilter) -> list[Verb]:
    """They follow from the filter and not from the jobs, so that no refresh moves a button."""
    if wanted.state in ("due", "suspended", "expired"):
        verbs = [SKIP, DISCARD, CANCEL]
    else:
        verbs = _BY_STATUS["pending"] if wanted.state else list(VERBS.values())
    return [v for v in verbs if not wanted.status or v in _BY_STATUS.get(wanted.status, ())]


async def question(verb: Verb, request: Request) -> Response:
    if request.app.state.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    typed = TypedFilter.of(request, "back", "patient")
    refuse_unusable(typed.ignored)
    wanted = typed.checked()
    back = request.query_params.get("back", "")
    if back.partition("?")[0] != "/buried":
        back = link(request, "/jobs", **typed.texts).removeprefix(link(request, ""))
    page = partial(render, request, "question", refreshes=False, verb=verb, typed=typed, here=back)

    if "patient" not in request.query_params and await _has_many_jobs(request):
        # The browser shows this page while it waits for the count.
        count_url = link(request, f"/matching/{verb.path}", **typed.texts, back=back, patient=1)
        response = page(count_url=count_url)
        response.headers["Refresh"] = f"0; url={count_url}"
        return response
    found = await _select(request, verb, wanted)
    examples = await ask(request, queries.dashboard_jobs(found.ids[:_EXAMPLES]))
    return page(count_url=None, found=found, ids=to_ranges(found.ids), examples=examples)


async def _has_many_jobs(request: Request) -> bool:
    stored = await ask(request, queries.find_jobs(JobFilter(), None, 1))
    return bool(stored["jobs"] and stored["newest_id"] - stored["oldest_id"] > _QUICK_TO_COUNT)


async def _select(request: Request, verb: Verb, wanted: JobFilter) -> selection.Selection:
    loop = asyncio.get_running_loop()

    def run(call: Call[Any]) -> Any:  # through `ask`, so that each call has its deadline
        return asyncio.run_coroutine_threadsafe(ask(request, call), loop).result()

    return await run_in_threadpool(selection.select, run, verb.action, wanted, _MOST_JOBS)


async def answer(verb: Verb, request: Request, form: dict[str, str]) -> Notice:
    typed = TypedFilter.of(request, "back", "patient")
    refuse_unusable(typed.ignored)
    wanted, ids = typed.checked(), from_ranges("ids", form.get("ids", ""), _MOST_JOBS)
    run = queuety_of(request).internals.connector.run
    outcome = await run_in_threadpool(carry_out, run, verb, ids, wanted)

    text = outcome.done(verb, counted(outcome.changed, "job"))
    if outcome.error:
        cause = why_it_failed(outcome.error)
        text += f" Then it failed, with {counted(len(ids), 'job')} to do in all: {cause}"
    for reason, left in outcome.left.items():
        if len(left) > 1:
            text += f" Left {len(left):,} jobs, such as job {left[0]}, each because {reason}."
        else:
            text += f" Left job {left[0]}: {reason}."
    is_error = bool(outcome.error or outcome.left or not outcome.changed)
    return Notice(text, is_error, filter=wanted.to_json())


def _routes(verb: Verb) -> list[Route]:
    path = f"/matching/{verb.path}"
    guarded = action(largest_form=_LARGEST_FORM)(partial(answer, verb))
    return [Route(path, partial(question, verb)), Route(path, guarded, methods=["POST"])]


ROUTES = [route for verb in VERBS.values() for route in _routes(verb)]
