"""Who gets in, and proof that an action was asked for on one of the dashboard's own pages."""

import inspect
import re
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from queuety_pg.dashboard.mounting import SITE

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

TOKEN_COOKIE = "queuety_token"
LARGEST_FORM = 16 * 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


class Guard:
    """Puts every request to `authorize`, and the browser's own defences on every response."""

    def __init__(self, app: ASGIApp, authorize: Authorize) -> None:
        self._app = app
        self._authorize = authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # The site wrote `authorize`, so to it `request.app` is the site.
        if refusal := await self._refusal(Request({**scope, "app": scope[SITE]})):
            return await refusal(scope, receive, send)
        await self._app(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        try:
            # In a thread, since a plain function may well ask a database.
            answer = await run_in_threadpool(self._authorize, request)
            if inspect.isawaitable(answer):
                answer = await answer
        except HTTPException as error:
            return PlainTextResponse(str(error.detail), error.status_code, error.headers)
        if isinstance(answer, Response):
            return answer
        return None if answer else PlainTextResponse("You may not use this dashboard.", 403)


def token_of(request: Request) -> str | None:
    token = request.cookies.get(TOKEN_COOKIE, "")
    return token if re.fullmatch(r"[0-9a-f]{32}", token) else None


async def accept_action(request: Request, largest: int = LARGEST_FORM) -> dict[str, str]:
    """The posted form, if the action is allowed."""
    if request.app.state.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    if not _is_same_origin(request):
        raise HTTPException(
            403,
            "The request came from another site, so nothing was done. If it came through a proxy,"
            " have that pass on the Host header, or send it as X-Forwarded-Host.",
        )
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > largest:
            raise HTTPException(413, f"The form is over {largest} bytes.")
    form = dict(parse_qsl(body.decode(errors="replace")))
    token = token_of(request)
    if not token or not secrets.compare_digest(form.get("token", "").encode(), token.encode()):
        raise HTTPException(
            403, "The form's token is missing or out of date. Allow cookies, and reload the page."
        )
    return form


def _is_same_origin(request: Request) -> bool:
    """The token alone is not enough: another port or a sibling domain can set our cookies."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Over plain HTTP, browsers send only Origin. No form can send X-Forwarded-Host, and another
    # site's script can only if this one has allowed it to.
    origin = request.headers.get("origin")
    forwarded = request.headers.get("x-forwarded-host", "").partition(",")[0].strip()
    hosts = {request.headers.get("host"), forwarded} - {""}
    return origin is None or origin.partition("://")[2] in hosts
