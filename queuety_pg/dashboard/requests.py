"""What a request names, checked, and the database to ask about it."""

import re
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from queuety_pg.app import Queuety
from queuety_pg.database.call import Call
from queuety_pg.values.checks import refuse, to_id, to_name

T = TypeVar("T")


def queuety_of(request: Request) -> Queuety:
    app: Queuety = request.app.state.queuety
    return app


async def ask(request: Request, call: Call[T]) -> T:
    return await run_in_threadpool(queuety_of(request).internals.connector.run, call)


def _to_id(what: str, text: str) -> int:
    return to_id(what, int(text) if re.fullmatch(r"[0-9]{1,19}", text) else text)


def path_id(request: Request) -> int:
    return _to_id("id", request.path_params["id"])


def query_id(request: Request, key: str) -> int | None:
    text = request.query_params.get(key, "").strip().removeprefix("#")
    return _to_id(key, text) if text else None


def query_name(request: Request, key: str) -> str | None:
    text = request.query_params.get(key)
    return to_name(key, text) if text else None


def query_choice(request: Request, key: str, choices: tuple[str, ...]) -> str | None:
    text = request.query_params.get(key)
    if text and text not in choices:
        refuse(key, "one of " + ", ".join(choices), text)
    return text or None


def job_filter(request: Request) -> dict[str, str | None]:
    """The queue, handler and error, in the order that the SQL functions take them."""
    error = request.query_params.get("error") or None
    if error and "\0" in error:
        refuse("error", "text without NUL", error)
    return {
        "queue": query_name(request, "queue"),
        "handler": query_name(request, "handler"),
        "error": error,
    }
