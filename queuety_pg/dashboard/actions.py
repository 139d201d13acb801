"""What all actions share. Each says how it went on the page that it came from."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response

from queuety_pg.dashboard.guard import accept_action
from queuety_pg.dashboard.rendering import redirect_with_notice
from queuety_pg.logs import logger
from queuety_pg.values.errors import InvalidInput, QueuetyError


def action(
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
