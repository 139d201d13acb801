"""Jobs as the SQL takes them: {"handler", "payload", and options}."""

import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from queuety_pg.errors import InvalidInput
from queuety_pg.handlers import encode_job
from queuety_pg.job import Job, name_of
from queuety_pg.options import encode_options, refuse, to_name
from queuety_pg.payloads import encode_payload
from queuety_pg.registry import Registry

if TYPE_CHECKING:
    from queuety_pg.builders import PendingJob

JobLike: TypeAlias = "Job | PendingJob | Mapping[str, Any] | tuple[str, Any] | str"
Item = dict[str, Any]

MAX_JOBS = 1_000_000
_EMPTY = encode_payload({})
_BARE_KEYS = frozenset({"handler", "payload"})


def make_item(registry: Registry, job: object, payload: object, options: Mapping[str, Any]) -> Item:
    if isinstance(job, Job):
        if payload is not None:
            raise InvalidInput(
                f"the fields of {type(job).__qualname__} are its payload; pass no other"
            )
        name, encoded = name_of(type(job)), encode_job(job)
        if name.startswith("__main__."):
            raise InvalidInput(
                f"{type(job).__qualname__} is defined in __main__, where no worker would find it;"
                " move it to a module, or give it a handler_name"
            )
    elif isinstance(job, type):
        refuse("a job", "a handler's name or an instance of a job class, not a class", job)
    else:
        name, encoded = (
            to_name("handler", job),
            _EMPTY if payload is None else encode_payload(payload),
        )

    item = {"handler": name, "payload": encoded, **encode_options(options)}
    if handler := registry._find_handler(name):
        # They stand in until a worker or `migrate --app` has published the handler.
        known = handler.settings
        defaults = {
            key: known[key] for key in ("queue", "priority", "max_attempts") if key in known
        }
        if "tries" in known:
            defaults["max_attempts"] = item["max_attempts"] = known["tries"]
        if defaults:
            item["defaults"] = defaults
    return item


def to_item(registry: Registry, job: Any) -> Item:
    if isinstance(job, Mapping):
        options = {key: value for key, value in job.items() if key not in _BARE_KEYS}
        return make_item(registry, job.get("handler"), job.get("payload"), options)
    if isinstance(job, tuple) and len(job) == 2:
        return make_item(registry, job[0], job[1], {})
    if hasattr(job, "_hand_over"):
        return job._hand_over()  # type: ignore[no-any-return]
    return make_item(registry, job, None, {})


def to_items(registry: Registry, jobs: Iterable[JobLike]) -> list[Item]:
    if isinstance(jobs, str | bytes | Mapping) or not isinstance(jobs, Iterable):
        refuse("jobs", "a list of jobs", jobs)
    listed: list[Any] = list(itertools.islice(jobs, MAX_JOBS + 1))
    if len(listed) > MAX_JOBS:
        raise InvalidInput(f"a call takes at most {MAX_JOBS:,} jobs; split the list")

    items: list[Item] = []
    bare: dict[str, Item] = {}  # by handler: jobs without options differ only in payload
    try:
        for job in listed:
            if type(job) is dict and job.keys() <= _BARE_KEYS and type(job.get("handler")) is str:
                name, payload = job["handler"], job.get("payload")
                if name not in bare:
                    bare[name] = make_item(registry, name, None, {})
                item = bare[name]
                items.append(
                    item if payload is None else {**item, "payload": encode_payload(payload)}
                )
            else:
                items.append(to_item(registry, job))
    except InvalidInput as error:
        raise InvalidInput(f"jobs[{len(items)}]: {error}") from None
    return items
