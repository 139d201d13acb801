"""The actions on one job."""

from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.outcomes import carry_out
from queuety_pg.dashboard.pages.job import job_page
from queuety_pg.dashboard.problems import why_it_failed
from queuety_pg.dashboard.requests import ask, parse_json, path_id, query_name, queuety_of
from queuety_pg.database import queries
from queuety_pg.dispatching.verbs import CANCEL, DISCARD, RUN_NOW, SKIP, Verb
from queuety_pg.values.checks import to_name
from queuety_pg.values.errors import InvalidInput, QueuetyError

_LARGEST_SIGNAL_FORM = 4 * 1024 * 1024  # A value may have 1 MiB, and a form spells a byte in three.


@action
async def retry(request: Request, form: dict[str, str]) -> Notice:
    job_id, step = path_id(request), query_name(request, "step")
    if await queuety_of(request).aretry(job_id, from_step=step):
        return Notice(f"Job {job_id} will run again{f', from the step {step}' if step else ''}.")
    return Notice(f"Job {job_id} is not buried, so nothing changed.", is_error=True)


async def apply(verb: Verb, request: Request, form: dict[str, str]) -> Notice:
    job_id = path_id(request)
    run = queuety_of(request).internals.connector.run
    outcome = await run_in_threadpool(carry_out, run, verb, [job_id])
    if outcome.error:
        raise outcome.error
    if reason := next(iter(outcome.left), None):
        return Notice(f"Nothing changed for job {job_id}: {reason}.", is_error=True)
    return Notice(outcome.done(verb, f"job {job_id}"))


@action
async def rerun(request: Request, form: dict[str, str]) -> Notice:
    job_id = path_id(request)
    new_id = await ask(request, queries.rerun(job_id))
    return Notice(f"Job {job_id} runs anew as job {new_id}.", go_to=f"/jobs/{new_id}")


@action(largest_form=_LARGEST_SIGNAL_FORM)
async def signal(request: Request, form: dict[str, str]) -> Notice | Response:
    """If the signal is not sent, the job's page comes back with what was typed."""
    job_id, name = path_id(request), to_name("name", request.query_params.get("name", ""))
    typed = form.get("value", "")
    try:
        value = parse_json("the value", typed) if typed.strip() else None
        if await queuety_of(request).asignal(job_id, name, value):
            return Notice(f"Sent the signal {name} to job {job_id}.")
        code, problem = 409, "Nothing was sent: the job has completed or was cancelled."
    except InvalidInput as error:
        code, problem = 400, f"Nothing was sent: {why_it_failed(error)}"
    except QueuetyError as error:  # not 503, whose page would refresh from this address
        code, problem = 502, f"That failed: {why_it_failed(error)}"
    refused = {"name": name, "typed": typed, "problem": problem}
    return await job_page(request, code, refused)


ROUTES = [
    Route("/jobs/{id}/retry", retry, methods=["POST"]),
    Route("/jobs/{id}/rerun", rerun, methods=["POST"]),
    Route("/jobs/{id}/signal", signal, methods=["POST"]),
    *(
        Route(f"/jobs/{{id}}/{verb.path}", action(partial(apply, verb)), methods=["POST"])
        for verb in (RUN_NOW, SKIP, DISCARD, CANCEL)
    ),
]
