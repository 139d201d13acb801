"""The calls of a job that has steps, and of those who signal it."""

from collections.abc import Sequence

import msgspec

from queuety_pg.database.call import Call
from queuety_pg.database.queries.arguments import Row, any_id, text_literal
from queuety_pg.values.checks import to_name
from queuety_pg.values.payloads import to_json
from queuety_pg.values.steps import Outcome, OutcomePage, ValuePage, encode_whole


def signal(id: int, name: str, value: object) -> Call[bool]:
    encoded = encode_whole("a signal's value", value)
    values = [any_id(id), to_name("a signal's name", name), to_json(encoded)]
    return Call("queuety.signal(%s::bigint, %s, %s::jsonb)", values)


def retry_from_step(id: int, step: str) -> Call[bool]:
    values = [any_id(id), to_name("from_step", step)]
    return Call("queuety.retry_from_step(%s::bigint, %s)", values)


def support_steps(registration: Call[int]) -> Call[int]:
    return Call(f"queuety.support_steps({registration.expression})", registration.values)


def load_steps(id: int, after: str) -> Call[OutcomePage]:
    return Call("queuety.load_steps(%s::bigint, %s)", [id, after], OutcomePage)


def step_values(id: int, name: str, after: int) -> Call[ValuePage]:
    return Call("queuety.step_values(%s::bigint, %s, %s::int)", [id, name, after], ValuePage)


def store_steps(entries: Sequence[Row]) -> Call[list[Outcome]]:
    return Call("queuety.store_steps(%s::json)", [to_json(entries)], list[Outcome])


def store_transaction_step(
    id: int, claim: int, name: str, result: msgspec.Raw, microseconds: int
) -> str:
    """A whole statement, so that a COMMIT can be sent along."""
    texts = f"{text_literal(name.encode())}, {text_literal(bytes(result))}::pg_catalog.json"
    return f"SELECT queuety.store_transaction_step({id:d}, {claim:d}, {texts}, {microseconds:d})"


def run_children(id: int, claim: int, name: str, jobs: str | None) -> Call[Outcome]:
    """`jobs` is the list of items, as JSON."""
    expression = "queuety.run_children(%s::bigint, %s::bigint, %s, %s::jsonb)"
    return Call(expression, [id, claim, name, jobs], Outcome)
