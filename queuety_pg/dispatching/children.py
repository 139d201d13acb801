"""The jobs that a handler passes to `run`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from queuety_pg.dispatching.call_size import check_call_size
from queuety_pg.dispatching.items import FindHandler, Item, refuse_unique_members, to_item, to_items
from queuety_pg.running.attempt import Children
from queuety_pg.values.payloads import to_json


def to_children(
    find: FindHandler, trace: Callable[[list[Item]], list[Item]], jobs: Any
) -> Children:
    is_list = _is_list(jobs)
    items = to_items(find, jobs) if is_list else [to_item(find, jobs)]
    refuse_unique_members(items, "run")

    def encode() -> str:
        check_call_size(traced := trace(items), text := to_json(traced))
        return text

    handlers = {name: find(name) for name in {item["handler"] for item in items}}
    decoders = {name: h.decode_result if h else msgspec.json.decode for name, h in handlers.items()}
    return Children(is_list, encode, [decoders[item["handler"]] for item in items])


def _is_list(jobs: object) -> bool:
    is_name_and_payload = isinstance(jobs, tuple) and len(jobs) == 2 and isinstance(jobs[0], str)
    is_one = is_name_and_payload or hasattr(type(jobs), "__queuety_job__")
    return isinstance(jobs, Iterable) and not (is_one or isinstance(jobs, str | bytes | Mapping))
