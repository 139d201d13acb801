"""What all actions share. Each says how it went on the page that it came from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import overload

from starlette.requests import Request
from starlette.responses import Response

from queuety_pg.dashboard.guard import LARGEST_FORM, accept_action
from queuety_pg.dashboard.problems import why_it_failed
from queuety_pg.dashboard.rendering import redirect_with_notice
from queuety_pg.logs import logger, printable
from queuety_pg.values.errors import QueuetyError


@dataclass(frozen=True)
class Notice:
    """How an action went. One that changed nothing counts as an error."""

    text: str
    is_error: bool = False
    go_to: str | None = None  # such as "/jobs/7", if not the page that the action came from
    filter: str | None = None  # the one that chose the jobs, for the log


Perform = Callable[[Request, dict[str, str]], Awaitable[Notice | Response]]
Endpoint = Callable[[Request], Awaitable[Response]]


@overload
def action(perform: Perform, /) -> Endpoint: ...
@overload
def action(*, largest_form: int) -> Callable[[Perform], Endpoint]: ...
def action(
    perform: Perform | None = None, /, *, largest_form: int = LARGEST_FORM
) -> Endpoint | Callable[[Perform], Endpoint]:
    """Guards `perform(request, form)`. Instead of a notice, it may return a page of its own, such
    as its form with what was typed and why that was refused."""
    guarded = partial(_guarded, largest_form=largest_form)
    return guarded(perform) if perform else guarded


def _guarded(perform: Perform, largest_form: int) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        form = await accept_action(request, largest_form)
        try:
            notice = await perform(request, form)
        except QueuetyError as error:
            notice = Notice(f"That failed: {why_it_failed(error)}", is_error=True)
        if isinstance(notice, Response):
            return notice
        scope = "" if notice.filter is None else f" The filter was {notice.filter}."
        logger.info("dashboard: %s", printable(notice.text + scope))
        page = notice.go_to or form.get("back", "/")
        return redirect_with_notice(request, page, notice.text, notice.is_error)

    return endpoint
