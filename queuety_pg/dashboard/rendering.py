"""Templates and links, and the cookies that go out with a page."""

import hashlib
import re
import secrets
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, unquote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from queuety_pg.dashboard import formatting
from queuety_pg.dashboard.guard import TOKEN_COOKIE, token_of
from queuety_pg.dashboard.mounting import PREFIX
from queuety_pg.values.records import Priority

_NOTICE_COOKIE = "queuety_notice"
_LONGEST_NOTICE = 1200  # bytes. Quoting may triple them, and a cookie holds 4,096.


def element_id(name: object, kind: str) -> str:
    """An id for the row of something that is known by its name, whatever characters that has."""
    return f"{kind}-{hashlib.blake2s(ascii(name).encode(), digest_size=8).hexdigest()}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=formatting.reveal_controls,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= formatting.FILTERS | {"element_id": element_id}
_templates.globals |= {"Priority": Priority, "HTTPStatus": HTTPStatus}


def link(request: Request, path: str, **query: object) -> str:
    """Without scheme or host, which a proxy in front may have changed."""
    given = {key: value for key, value in query.items() if value is not None}
    # Filters drop stray spaces, but those of a name in a link are part of it.
    if any(isinstance(value, str) and value != value.strip() for value in given.values()):
        given["exact"] = 1
    return _prefix(request) + path + ("?" + urlencode(given) if given else "")


def _prefix(request: Request) -> str:
    return quote(request.scope[PREFIX].rstrip("/"))


def _path_within(request: Request) -> str:
    path = quote(request.scope["path"].removeprefix(request.scope[PREFIX])) or "/"
    query = urlencode(request.query_params.multi_items())
    return f"{path}?{query}" if query else path


def render(request: Request, page: str, code: int = 200, /, **values: object) -> Response:
    """Two values are the frame's: `here`, the page's own address, and whether it `refreshes`."""
    token = token_of(request) or secrets.token_hex(16)
    # A notice is for the tab that acted, not for another one's refresh.
    cookie = "" if "queuety-refresh" in request.headers else request.cookies.get(_NOTICE_COOKIE, "")
    kind, _, notice = unquote(cookie).partition(" ")
    refreshes = request.method == "GET" and code in (200, 503)
    html = _templates.get_template(f"{page}.html").render(
        {"here": _path_within(request), "refreshes": refreshes} | values,
        page=page,
        code=code,
        link=partial(link, request),
        read_only=request.app.state.read_only,
        token=token,
        notice=notice,
        is_error=kind == "error",
    )
    response = HTMLResponse(html, code, {"Cache-Control": "no-store"})
    if not token_of(request):
        _set_cookie(request, response, TOKEN_COOKIE, token)
    if notice:
        _set_cookie(request, response, _NOTICE_COOKIE, "", max_age=0)
    return response


def redirect_with_notice(request: Request, back: str, notice: str, is_error: bool) -> Response:
    """The notice travels in a cookie, so that no link can put words on a page."""
    is_our_page = re.fullmatch(r"/([\w-]+(/[\w-]+)*)?(\?[\w%&=+.~-]*)?", back, re.ASCII)
    response = RedirectResponse(link(request, back if is_our_page else "/"), 303)
    start = notice.encode()[:_LONGEST_NOTICE].decode(errors="ignore")
    value = f"{'error' if is_error else 'done'} {start}{'' if start == notice else '…'}"
    _set_cookie(request, response, _NOTICE_COOKIE, quote(value, safe=""), max_age=30)
    return response


def _set_cookie(
    request: Request, response: Response, name: str, value: str, max_age: int | None = None
) -> None:
    response.set_cookie(
        name,
        value,
        max_age,
        path=_prefix(request) or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
    )
