"""Limits and budgets: their use, what they hold back, and changing them."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queuety_pg.app import Queuety
from queuety_pg.dashboard.actions import Notice, action
from queuety_pg.dashboard.formatting import duration, number
from queuety_pg.dashboard.limit_kinds import LIMIT_KINDS, LimitKind
from queuety_pg.dashboard.lists import query_page, query_text
from queuety_pg.dashboard.rendering import render
from queuety_pg.dashboard.requests import ask, query_choice, queuety_of
from queuety_pg.database import queries
from queuety_pg.values.checks import refuse
from queuety_pg.values.errors import InvalidInput, QueuetyError


@dataclass(frozen=True)
class Limit:
    """The one that a request names, whether or not it is set."""

    kind: LimitKind
    name: str

    def __str__(self) -> str:
        return f"the {self.kind.title} {self.name}"

    @property
    def page(self) -> str:
        return "/limits?" + urlencode({"search": self.name, "exact": 1})


async def limits(request: Request) -> Response:
    search, page = query_text(request, "search"), query_page(request)
    order = query_choice(request, "order", ("waiting",))
    call = queries.find_limits(search, order == "waiting", page.start, page.size)
    found = await ask(request, call)
    return render(
        request, "limits", found=found, search=search, order=order, shown=page, kinds=LIMIT_KINDS
    )


async def edit(request: Request) -> Response:
    if request.app.state.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    if not query_text(request, "name"):
        name = query_text(request, "search")
        return render(request, "limit_choice", name=name, kinds=LIMIT_KINDS, refreshes=False)
    limit = _named_limit(request)
    current = await _read(request, limit)
    typed = {
        key: f"{current[key]:.15g}" if current and current[key] else ""
        for key in ("allowed", "seconds")
    }
    return _form(request, limit, current, typed)


@action
async def set_limit(request: Request, form: dict[str, str]) -> Notice | Response:
    limit = _named_limit(request)
    typed = {key: form.get(key, "") for key in ("allowed", "seconds")}
    try:
        allowed = _parse_allowed(typed["allowed"])
        seconds = _parse_seconds(typed["seconds"]) if limit.kind.has_window else 0
        await _store(queuety_of(request), limit, allowed, seconds)
    except InvalidInput as error:
        return _form(request, limit, await _read(request, limit), typed, str(error), 400)
    except QueuetyError as error:  # the database may be out of reach
        return _form(request, limit, None, typed, str(error), 503)
    window = f" in {duration(seconds, 4)}" if seconds else ""
    return Notice(f"Set {limit} to {number(allowed)}{window}.", go_to=limit.page)


@action
async def remove_limit(request: Request, form: dict[str, str]) -> Notice:
    limit = _named_limit(request)
    if not _is_removable(limit, await _read(request, limit)):
        text = f"Nothing changed: {limit} was not set at run time."
        return Notice(text, is_error=True, go_to=limit.page)
    await _store(queuety_of(request), limit, None, 0)
    after = "" if limit.kind.is_budget else " Any limit that its jobs carry applies again."
    return Notice(f"Removed {limit}.{after}", go_to=limit.page)


def _named_limit(request: Request) -> Limit:
    kind, name = query_choice(request, "kind", tuple(LIMIT_KINDS)), query_text(request, "name")
    if not (kind and name):
        raise InvalidInput("a limit needs a kind and a name")
    return Limit(LIMIT_KINDS[kind], name)


async def _read(request: Request, limit: Limit) -> dict[str, Any] | None:
    found = await ask(request, queries.find_limits(limit.name, most=len(LIMIT_KINDS)))
    wanted = (limit.kind.key, limit.name)
    return next((row for row in found["limits"] if (row["kind"], row["name"]) == wanted), None)


def _is_removable(limit: Limit, current: dict[str, Any] | None) -> bool:
    return bool(current and (limit.kind.is_budget or current["is_set_at_run_time"]))


def _form(
    request: Request,
    limit: Limit,
    current: dict[str, Any] | None,
    typed: dict[str, str],
    problem: str | None = None,
    code: int = 200,
) -> Response:
    return render(
        request,
        "limit",
        code,
        limit=limit,
        current=current,
        is_removable=_is_removable(limit, current),
        typed=typed,
        problem=problem,
        kinds=LIMIT_KINDS,
        here=limit.page,
        refreshes=False,
    )


def _parse_allowed(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,17}", text.strip()):
        refuse("the limit", "a whole number, 1 or more", text)
    return int(text)


def _parse_seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        refuse("the window", "a number of seconds", text)


async def _store(app: Queuety, limit: Limit, allowed: int | None, seconds: float) -> None:
    rate = None if allowed is None else (allowed, seconds)
    match limit.kind.key:
        case "group":
            await app.aset_concurrency_limit(allowed, group=limit.name)
        case "key":
            await app.aset_rate_limit(rate, key=limit.name)
        case "handler":
            await app.aset_rate_limit(rate, handler=limit.name)
        case "group budget":
            await app.aset_budget(allowed, group=limit.name)
        case "queue budget":
            await app.aset_budget(allowed, queue=limit.name)


ROUTES = [
    Route("/limits", limits),
    Route("/limits/edit", edit),
    Route("/limits/set", set_limit, methods=["POST"]),
    Route("/limits/remove", remove_limit, methods=["POST"]),
]
