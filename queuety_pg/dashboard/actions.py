"""What the buttons do. Each action says how it went on the page that it came from."""

from collections.abc import Awaitable, Callable

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from queuety_pg.dashboard.formatting import counted
from queuety_pg.dashboard.guard import accept_action
from queuety_pg.dashboard.pages import job_page
from queuety_pg.dashboard.rendering import redirect_with_notice
from queuety_pg.dashboard.requests import ask, job_filter, path_id, queuety_of
from queuety_pg.database import queries
from queuety_pg.logs import logger
from queuety_pg.values.checks import to_name
from queuety_pg.values.errors import InvalidInput, QueuetyError

_LARGEST_SIGNAL_FORM = 4 * 1024 * 1024  # A value may have 1 MiB, and a form spells a byte in three.


def _action(
    perform: Callable[[Request], Awaitable[str]],
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        form = await accept_action(request)
        try:
            notice = await perform(request)
        except InvalidInput:
            raise
        except QueuetyError as error:
            notice = f"That failed: {error}."
        logger.info("dashboard: %s", notice)
        return redirect_with_notice(request, form.get("back", "/"), notice)

    return endpoint


@_action
async def retry(request: Request) -> str:
    job_id = path_id(request)
    if await queuety_of(request).aretry(job_id):
        return f"Job {job_id} will run again."
    return f"Job {job_id} is not buried, so nothing changed."


@_action
async def cancel(request: Request) -> str:
    job_id = path_id(request)
    if await queuety_of(request).acancel(job_id):
        return f"Cancelled job {job_id}."
    return f"Job {job_id} has finished or is being cancelled, so nothing changed."


async def signal(request: Request) -> Response:
    """If the signal is not sent, the job's page comes back with what was typed."""
    form = await accept_action(request, _LARGEST_SIGNAL_FORM)
    job_id, name = path_id(request), to_name("name", request.query_params.get("name", ""))
    typed = form.get("value", "")
    try:
        if await queuety_of(request).asignal(job_id, name, _json_value(typed)):
            notice = f"Sent the signal {name} to job {job_id}."
            logger.info("dashboard: %s", notice)
            return redirect_with_notice(request, form.get("back", "/"), notice)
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


@_action
async def retry_matching(request: Request) -> str:
    wanted = list(job_filter(request).values())
    matched = retried = 0
    before = None
    while True:
        step = await ask(request, queries.dashboard_retry_matching(wanted, before))
        matched += step["matched"]
        retried += step["retried"]
        if (before := step["next"]) is None:
            break
    notice = f"Retried {counted(retried, 'job')}."
    if matched > retried:
        notice += f" Left {matched - retried:,} with an unfinished twin, or no longer buried."
    return notice


@_action
async def cancel_batch(request: Request) -> str:
    batch_id = path_id(request)
    if await queuety_of(request).acancel_batch(batch_id):
        return f"Cancelled batch {batch_id}."
    return f"Batch {batch_id} has finished or was cancelled, so nothing changed."


@_action
async def pause(request: Request) -> str:
    queue = request.query_params.get("queue", "")
    await queuety_of(request).apause(queue)
    return f"Paused {queue}. Its running jobs will finish."


@_action
async def resume(request: Request) -> str:
    queue = request.query_params.get("queue", "")
    await queuety_of(request).aresume(queue)
    return f"Resumed {queue}."
