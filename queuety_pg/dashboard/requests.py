"""What a request names, checked, and the database to ask about it."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from queuety_pg.app import Queuety
from queuety_pg.dashboard.deadline import Deadline
from queuety_pg.database.call import Call
from queuety_pg.values.checks import refuse, to_id, to_name
from queuety_pg.values.errors import InvalidInput

T = TypeVar("T")


def queuety_of(request: Request) -> Queuety:
    app: Queuety = request.app.state.queuety
    return app


async def ask(request: Request, call: Call[T]) -> T:
    run = partial(queuety_of(request).internals.connector.run, call)
    if request.method == "POST":
        return await run_in_threadpool(run)
    deadline: Deadline = request.app.state.deadline
    return await deadline.run(run)


def parse_id(what: str, text: str) -> int:
    digits = re.fullmatch(r"#?([0-9]{1,19})", text)
    return to_id(what, int(digits[1]) if digits else text)


def parse_json(what: str, text: str) -> msgspec.Raw:
    """It stays JSON, so that its numbers keep all of their digits."""
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except RecursionError:
        raise InvalidInput(f"{what} is nested too deeply") from None
    except msgspec.DecodeError as error:
        example = '{"order": 4321}, "some text" or true'
        raise InvalidInput(f"{what} must be JSON, such as {example} ({error})") from None


def unusable(parameters: Iterable[tuple[str, str]], known: Collection[str]) -> list[str]:
    """What is wrong with these parameters. A filter without one of them would match more jobs."""
    first: dict[str, str] = {}
    faults: dict[str, str] = {}
    for key, text in parameters:
        if key not in known:
            faults[key] = f"the unknown parameter {key[:40]!r}"
        elif first.setdefault(key, text) != text:
            faults[key] = f"a repetition of the parameter {key!r}"
    return list(faults.values())


def refuse_unusable(faults: list[str]) -> None:
    if faults:
        raise InvalidInput(f"the address has {faults[0]}, so it is not clear which jobs are meant")


def path_id(request: Request) -> int:
    return parse_id("id", request.path_params["id"])


def query_id(request: Request, key: str) -> int | None:
    text = request.query_params.get(key, "").strip()
    return parse_id(key, text) if text else None


def query_name(request: Request, key: str) -> str | None:
    text = request.query_params.get(key)
    return to_name(key, text) if text else None


def query_choice(request: Request, key: str, choices: tuple[str, ...]) -> str | None:
    text = request.query_params.get(key)
    if text and text not in choices:
        refuse(key, "one of " + ", ".join(choices), text)
    return text or None
