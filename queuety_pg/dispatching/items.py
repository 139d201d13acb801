"""Items are jobs as the SQL takes them: {"handler", "payload", and options}."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeGuard

import msgspec

from queuety_pg.running.handler import Handler
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.options import encode_options
from queuety_pg.values.payloads import encode_payload

Item = dict[str, Any]
FindHandler = Callable[[str], Handler | None]


class Dispatchable(Protocol):
    """An object that knows its handler's name and its payload, as a job class's instance does."""

    def __queuety_job__(self) -> tuple[str, msgspec.Raw]: ...


class NamedTask:
    """A task without its arguments. As a callback or a `catch`, the database supplies them."""

    name: str

    def name_as(self, option: str) -> str:
        """Its name, if it can take the payload of a job with this option; see SUPPLIED_KEYS."""
        raise NotImplementedError


class Prepared:
    """A job whose item has been made already."""

    def __queuety_item__(self) -> Item:
        raise NotImplementedError


JobLike = Dispatchable | Prepared | Mapping[str, Any] | tuple[str, Any] | str
JobTemplate = JobLike | type[Dispatchable]  # a class stands for an instance without arguments

# The database writes the payloads of callbacks and hooks, which it marks with these options.
SUPPLIED_KEYS = {
    "callback_of": ("batch_id",),
    "hook_for": ("job_id", "handler", "payload", "error"),
}
MAX_JOBS = 1_000_000
_EMPTY = encode_payload({})
_DEFAULT_KEYS = ("queue", "priority", "max_attempts", "expires_in")
_BARE_KEYS = frozenset({"handler", "payload"})


def _is_dispatchable(job: object) -> TypeGuard[Dispatchable]:
    return hasattr(type(job), "__queuety_job__")


def name_and_payload(job: object, payload: object) -> tuple[str, msgspec.Raw]:
    if isinstance(job, type):
        refuse("a job", "a handler's name or an instance of a job class, not a class", job)
    if type(job) is int:
        refuse("a job", "what a task's prepare() returns, not the id that dispatch() returns", job)
    if not _is_dispatchable(job):
        return to_name("handler", job), _EMPTY if payload is None else encode_payload(payload)
    if payload is not None:
        raise InvalidInput(
            f"the arguments of {job.name} are its payload; pass them to its dispatch()"
            if isinstance(job, NamedTask)
            else f"the fields of {type(job).__qualname__} are its payload; pass no other"
        )
    name, encoded = job.__queuety_job__()
    if name.startswith("__main__."):
        raise InvalidInput(
            f"{type(job).__qualname__} is defined in __main__, where no worker would find it;"
            " move it to a module, or give it a handler_name"
        )
    return name, encoded


def make_item(find: FindHandler, job: object, payload: object, options: Mapping[str, Any]) -> Item:
    name, encoded = name_and_payload(job, payload)
    item = {"handler": name, "payload": encoded, **encode_options(options)}
    if handler := find(name):
        # The database uses these until a worker or `migrate --app` has published the handler.
        known = handler.settings
        defaults = {k: known[k] for k in _DEFAULT_KEYS if k in known}
        if "tries" in known:
            defaults["max_attempts"] = item["max_attempts"] = known["tries"]
        if defaults:
            item["defaults"] = defaults
    return item


def to_item(find: FindHandler, job: Any) -> Item:
    if isinstance(job, Mapping):
        options = {key: value for key, value in job.items() if key not in _BARE_KEYS}
        return make_item(find, job.get("handler"), job.get("payload"), options)
    if isinstance(job, tuple) and len(job) == 2:
        return make_item(find, job[0], job[1], {})
    return job.__queuety_item__() if isinstance(job, Prepared) else make_item(find, job, None, {})


def to_later_item(find: FindHandler, job: JobTemplate, remedy: str) -> Item:
    """The item of a batch's callback or of a schedule, which a worker will enqueue."""
    item = dict(to_item(find, job() if isinstance(job, type) else job))
    for option in ("is_unique", "unique_key", "after"):
        if item.pop(option, None):
            raise InvalidInput(f"its job cannot be unique or have parents; {remedy}")
    return item


def to_items(find: FindHandler, jobs: Iterable[JobLike]) -> list[Item]:
    if isinstance(jobs, str | bytes | Mapping) or not isinstance(jobs, Iterable):
        refuse("jobs", "a list of jobs", jobs)
    listed: list[Any] = list(itertools.islice(jobs, MAX_JOBS + 1))
    if len(listed) > MAX_JOBS:
        raise InvalidInput(f"a call takes at most {MAX_JOBS:,} jobs; split the list")

    items: list[Item] = []
    bare: dict[str, Item] = {}  # what each handler's name decides, so that it is worked out once
    try:
        for job in listed:
            if type(job) is not dict or type(name := job.get("handler")) is not str:
                items.append(to_item(find, job))
                continue
            if name not in bare:
                bare[name] = make_item(find, name, None, {})
            payload = job.get("payload")
            encoded = _EMPTY if payload is None else encode_payload(payload)
            item = encode_options(job, _BARE_KEYS) if len(job) > 1 + ("payload" in job) else {}
            item |= bare[name]  # a job class's `tries` outweighs the options
            item["payload"] = encoded
            items.append(item)
    except InvalidInput as error:
        raise InvalidInput(f"jobs[{len(items)}]: {error}") from None
    return items


def to_members(find: FindHandler, jobs: Iterable[JobLike], group: str) -> list[Item]:
    """The items of a chain or a tracked batch."""
    items = to_items(find, jobs)
    refuse_unique_members(items, group)
    return items


def refuse_unique_members(items: list[Item], group: str) -> None:
    for position, item in enumerate(items):
        if item.get("is_unique") or "unique_key" in item:
            raise InvalidInput(f"jobs[{position}]: a job in a {group} cannot be unique")
