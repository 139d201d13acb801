"""The calls that tell whether a dispatch in a caller's transaction was rolled back."""

from typing import Any

from queuety_pg.database.call import Call
from queuety_pg.values.payloads import to_json

Receipt = dict[str, Any]  # the `id` that the dispatch returned, and what only the database reads


def with_receipt(dispatch: Call[int], *, is_batch: bool) -> Call[Receipt]:
    expression = f"queuety.receipt_for({dispatch.expression}, %s::boolean)"
    return Call(expression, [*dispatch.values, is_batch])


def was_rolled_back(receipt: Receipt, patience: float) -> Call[bool | None]:
    expression = "queuety.was_rolled_back(%s::jsonb, make_interval(secs => %s::float8))"
    return Call(expression, [to_json(receipt), patience])
