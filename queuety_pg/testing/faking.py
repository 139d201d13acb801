"""Recording dispatches instead of making them."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.dispatching.actions import Action, ActionTaker
from queuety_pg.dispatching.dispatcher import (
    Chain,
    OneJob,
    ReplaceableDispatcher,
    Request,
    TrackedBatch,
)
from queuety_pg.dispatching.items import Item
from queuety_pg.dispatching.limits import LimitChange, LimitSetter
from queuety_pg.dispatching.signals import SentSignal, SignalSender
from queuety_pg.handlers.job_class import Job, job_classes, job_handler, name_of
from queuety_pg.handlers.task import Task
from queuety_pg.values.checks import refuse, to_count
from queuety_pg.values.decoding import as_stored
from queuety_pg.values.payloads import encode_payload
from queuety_pg.values.records import Priority


@dataclass(frozen=True)
class PushedJob:
    id: int
    handler: str
    payload: Any  # as a worker would get it, having been through JSON
    queue: str
    priority: Priority
    options: dict[str, Any]  # the others that the dispatch gave, spelt as in SQL
    job: Job | None = field(repr=False)  # for a job class
    # For a job that was looked up by its task: what the function would be called with.
    arguments: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    encoded: msgspec.Raw = field(default_factory=msgspec.Raw, repr=False, compare=False)


@dataclass(frozen=True)
class PushedCallback:
    """A batch's callback. It has no id, since it becomes a job only when the batch calls for it."""

    batch_id: int
    event: str  # "then", "catch" or "finally"
    handler: str
    payload: Any
    queue: str
    priority: Priority
    options: dict[str, Any]
    job: Job | None = field(repr=False)


# A payload, or a test of the job class's instance, of the task's arguments or else of the payload.
Matching = Mapping[str, Any] | Callable[[Any], object] | None


class Fake:
    def __init__(self) -> None:
        self.jobs: list[PushedJob] = []
        self.callbacks: list[PushedCallback] = []  # of batches; no assertion counts them
        self.limits: list[LimitChange] = []
        self.signals: list[SentSignal] = []
        self.actions: list[Action] = []

    def pushed(
        self, job: object, matching: Matching = None, *, queue: str | None = None
    ) -> list[PushedJob]:
        """`job` is a task, a handler's name, a job class or its instance, or a Django task."""
        name = _handler_name(job)
        found = [each for each in self.jobs if each.handler == name and queue in (None, each.queue)]
        if isinstance(job, Task):
            return _calls_of(job, found, matching)
        return [
            each
            for each in found
            if (not isinstance(job, Job) or each.payload == _through_json(job))
            and _matches(each, matching)
        ]

    def assert_pushed(
        self, job: object, matching: Matching = None, *, queue: str | None = None
    ) -> PushedJob:
        """Returns the first that matches."""
        __tracebackhide__ = True
        if found := self.pushed(job, matching, queue=queue):
            return found[0]
        raise self._failure(f"expected {_describe(job, matching, queue)} to be pushed")

    def assert_pushed_times(
        self, job: object, times: int, matching: Matching = None, *, queue: str | None = None
    ) -> None:
        __tracebackhide__ = True
        count = len(self.pushed(job, matching, queue=queue))
        if count != to_count("times", times, lowest=0):
            wanted = _describe(job, matching, queue)
            raise self._failure(f"expected {wanted} to be pushed {times} time(s), not {count}")

    def assert_not_pushed(
        self, job: object, matching: Matching = None, *, queue: str | None = None
    ) -> None:
        __tracebackhide__ = True
        if self.pushed(job, matching, queue=queue):
            raise self._failure(f"expected {_describe(job, matching, queue)} not to be pushed")

    def assert_nothing_pushed(self) -> None:
        __tracebackhide__ = True
        if self.jobs:
            raise self._failure("expected nothing to be pushed")

    def _failure(self, expectation: str) -> AssertionError:
        lines = [
            f"\n  {job.handler} on {job.queue}: {job.payload!r:.200}" for job in self.jobs[:20]
        ]
        return AssertionError(f"{expectation}; {len(self.jobs)} job(s) were pushed{''.join(lines)}")


class _Recorder:
    """Stands in for the database, for dispatches and for operators' actions."""

    def __init__(self, fake: Fake) -> None:
        self._fake = fake
        self._ids = itertools.count(1)

    def send(self, request: Request[Any], conn: object | None) -> Any:
        request.call()  # it refuses what a real dispatch would
        if isinstance(request, Chain):
            return self._record_chain(request)
        ids = [self._record(item) for item in request.items]
        if isinstance(request, TrackedBatch):
            return self._record_callbacks(request)
        return ids[0] if isinstance(request, OneJob) else ids

    async def asend(self, request: Request[Any], conn: object | None) -> Any:
        return self.send(request, conn)

    def take(self, action: Action) -> int | bool:
        if action.method == "set_payload":
            stored = as_stored(encode_payload(action.payload))
            action = replace(action, payload=msgspec.json.decode(stored))
        self._fake.actions.append(action)
        return next(self._ids) if action.method in ("rerun", "run_schedule") else True

    def _record_chain(self, chain: Chain) -> int:
        ids = [self._record(chain.items[0], chain.queue)]
        for item in chain.items[1:]:
            after = [*item.get("after", []), ids[-1]]
            ids.append(self._record(item | {"after": after}, chain.queue))
        return ids[0]

    def _record(self, item: Item, queue: str | None = None) -> int:
        encoded = as_stored(item["payload"])
        pushed = PushedJob(next(self._ids), **_fields_of(item, queue), encoded=encoded)
        self._fake.jobs.append(pushed)
        return pushed.id

    def _record_callbacks(self, batch: TrackedBatch) -> int:
        batch_id = next(self._ids)
        supplied = {"payload": encode_payload({"batch_id": batch_id})}  # as the database does
        self._fake.callbacks += [
            PushedCallback(batch_id, event, **_fields_of(supplied | item))
            for event, item in batch.callbacks.items()
        ]
        return batch_id


def _fields_of(item: Item, queue: str | None = None) -> dict[str, Any]:
    options = dict(item)
    name, encoded = options.pop("handler"), as_stored(options.pop("payload"))
    defaults = options.pop("defaults", {})
    return {
        "handler": name,
        "payload": msgspec.json.decode(encoded),
        "queue": options.pop("queue", queue or defaults.get("queue", "default")),
        "priority": Priority(options.pop("priority", defaults.get("priority", Priority.LOW))),
        "options": options,
        "job": job_handler(job_classes[name]).decode(encoded) if name in job_classes else None,
    }


@contextmanager
def fake(app: Queuety | None = None) -> Iterator[Fake]:
    """Records the block's dispatches, signals, limits and actions, of one app or of all.

    It covers every thread.
    """
    if not isinstance(app, Queuety | None):
        refuse("app", "a Queuety app", app)
    recorded = Fake()
    recorder = _Recorder(recorded)
    dispatcher = app.internals.dispatcher if app else ReplaceableDispatcher
    limits = app.internals.limits if app else LimitSetter
    signals = app.internals.signals if app else SignalSender
    actions = app.internals.actions if app else ActionTaker
    with (
        mock.patch.object(dispatcher, "stand_in", recorder),
        mock.patch.object(actions, "stand_in", recorder.take),
        mock.patch.object(limits, "recorded", recorded.limits),
        mock.patch.object(signals, "recorded", recorded.signals),
    ):
        yield recorded


def _handler_name(job: object) -> str:
    if isinstance(job, Task):
        return job.name
    cls = job if isinstance(job, type) else type(job)
    if issubclass(cls, Job):
        return name_of(cls)
    # Anything else is refused, or assert_not_pushed would pass whatever had happened.
    name = getattr(job, "module_path", job)
    if not isinstance(name, str):
        refuse(
            "the job", "a handler's name, a task, a job class or instance, or a Django task", job
        )
    return name


def _through_json(value: object) -> Any:
    is_fieldless = isinstance(value, Job) and not hasattr(value, "__dataclass_fields__")
    return {} if is_fieldless else msgspec.json.decode(encode_payload(value))


def _matches(pushed: PushedJob, matching: Matching) -> bool:
    if callable(matching):
        return bool(matching(pushed.payload if pushed.job is None else pushed.job))
    return matching is None or pushed.payload == _through_json(matching)


def _calls_of(task: Task[..., Any], jobs: list[PushedJob], matching: Matching) -> list[PushedJob]:
    def arguments_in(payload: msgspec.Raw) -> dict[str, Any]:
        return task.signature.with_defaults(task.signature.decode(payload))

    calls = [replace(each, arguments=arguments_in(each.encoded)) for each in jobs]
    if matching is None or callable(matching):
        return [each for each in calls if matching is None or matching(each.arguments)]
    # Arguments that the task could not take are refused, or assert_not_pushed would always pass.
    wanted = arguments_in(as_stored(encode_payload(matching)))
    return [each for each in calls if each.arguments == wanted or _matches(each, matching)]


def _describe(job: object, matching: Matching, queue: str | None) -> str:
    words = [repr(job) if isinstance(job, Job) else _handler_name(job)]
    if matching is not None:
        words.append("that passes the test" if callable(matching) else f"with {matching!r}")
    return " ".join(words if queue is None else [*words, f"on {queue}"])
