"""A job's result and progress as the database holds them. Storing neither may fail the job."""

from typing import Literal, NamedTuple

import msgspec

from queuety_pg.values.encoding import Fault, encode, size_over
from queuety_pg.values.errors import ResultLost
from queuety_pg.values.payloads import MAX_BYTES, clean_text
from queuety_pg.values.records import Status

_MAX_PROGRESS_BYTES = 64 * 1024


class Result(NamedTuple):
    json: msgspec.Raw | None  # None only if it was dropped
    loss: Literal["dropped", "changed"] | None
    reason: str  # what the value has that caused the loss, such as "an object of type shop.Cart"


def encode_result(value: object) -> Result:
    """Never raises, and jsonb accepts whatever JSON it returns."""
    faults: list[Fault] = []
    try:
        data = encode(value, faults.append)
        size = size_over(MAX_BYTES, data)
    except BaseException as error:  # from the value's own methods, or for want of memory
        name = clean_text(type(error).__name__, 200)
        stand_in = msgspec.Raw(msgspec.json.encode(f"[{name} while storing]"))
        return Result(stand_in, "changed", f"a part that raised {name} when it was read")
    if size:
        return Result(None, "dropped", f"a size of {size} bytes, which is over the limit of 8 MiB")
    if faults:
        return Result(msgspec.Raw(data), "changed", clean_text(faults[0].what, 500))
    return Result(msgspec.Raw(data), None, "")


def is_null(result: msgspec.Raw) -> bool:
    """A job that was skipped has this result, whatever type its handler returns."""
    return bytes(memoryview(result)[:5]) == b"null"


def encode_progress(value: object) -> tuple[msgspec.Raw, str]:
    """The JSON and, if that is not the whole value, a reason like a result's."""
    faults: list[Fault] = []
    data = encode(value, faults.append)
    if len(data) > _MAX_PROGRESS_BYTES:
        excerpt = msgspec.json.encode(clean_text(data.decode(), 10_000))
        return msgspec.Raw(excerpt), "a size of over 64 KiB"
    return msgspec.Raw(data), clean_text(faults[0].what, 500) if faults else ""


class ResultState(msgspec.Struct):
    """How a job stands for someone who waits for its result."""

    status: Status
    handler: str
    is_final: bool
    value: msgspec.Raw
    loss: str | None
    reason: str | None


class ResultEntry(msgspec.Struct):
    id: int | None  # None for the purged members of a batch
    status: Status | None
    value: msgspec.Raw
    loss: str | None
    reason: str | None


class ResultPage(msgspec.Struct):
    results: list[ResultEntry]
    next: dict[str, int] | None  # the cursor of the next page


def result_lost(job_id: int | None, loss: str, reason: str | None) -> ResultLost:
    if job_id is None:
        return ResultLost(f"some results are gone: {reason}")
    what = {"changed": "was not stored as it was returned", "purged": "is gone"}
    return ResultLost(f"the result of job {job_id} {what.get(loss, 'was not stored')}: {reason}")
