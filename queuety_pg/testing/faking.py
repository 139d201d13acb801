"""Recording dispatches instead of making them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import msgspec

from queuety_pg.dispatching import Dispatching
from queuety_pg.handlers import job_handler
from queuety_pg.items import Item
from queuety_pg.job import Job, job_classes, name_of
from queuety_pg.options import Priority, refuse, to_count
from queuety_pg.payloads import encode_payload
from queuety_pg.steps import Steps


@dataclass(frozen=True)
class PushedJob:
    id: int
    handler: str
    payload: Any  # as a worker would get it, having been through JSON
    queue: str
    priority: Priority
    options: dict[str, Any]  # the others that the dispatch gave, spelt as in SQL
    job: Job | None = field(repr=False)  # for a job class


# A payload, or a test of the job class's instance or else of the payload.
Matching = Mapping[str, Any] | Callable[[Any], object] | None


class Fake:
    def __init__(self) -> None:
        self.jobs: list[PushedJob] = []
        self._ids = itertools.count(1)

    def pushed(
        self, job: object, matching: Matching = None, *, queue: str | None = None
    ) -> list[PushedJob]:
        """`job` is a handler's name, a job class or an instance of one, or a Django task."""
        name = _handler_name(job)
        return [
            each
            for each in self.jobs
            if each.handler == name
            and queue in (None, each.queue)
            and (not isinstance(job, Job) or each.payload == _through_json(job))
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

    def _record(self, item: Item, queue: str | None = None) -> int:
        options = dict(item)
        name, encoded = options.pop("handler"), options.pop("payload")
        defaults = options.pop("defaults", {})
        pushed = PushedJob(
            id=next(self._ids),
            handler=name,
            payload=msgspec.json.decode(encoded),
            queue=options.pop("queue", queue or defaults.get("queue", "default")),
            priority=Priority(options.pop("priority", defaults.get("priority", Priority.LOW))),
            options=options,
            job=job_handler(job_classes[name]).decode(encoded) if name in job_classes else None,
        )
        self.jobs.append(pushed)
        return pushed.id

    # These stand in for the app's methods of the same names, through which every dispatch passes.

    def _insert_job(self, item: Item, conn: object) -> Steps[int]:
        return _at_once(self._record(item))

    def _insert_many(self, items: list[Item], conn: object) -> Steps[list[int]]:
        return _at_once([self._record(item) for item in items])

    def _insert_chain(self, items: list[Item], queue: str | None, *_: object) -> Steps[int]:
        ids = [self._record(items[0], queue)]
        for item in items[1:]:
            ids.append(self._record(item | {"after": [*item.get("after", []), ids[-1]]}, queue))
        return _at_once(ids[0])

    def _insert_batch(self, items: list[Item], *_: object) -> Steps[int]:
        for item in items:
            self._record(item)
        return _at_once(next(self._ids))


@contextmanager
def fake(app: Dispatching | None = None) -> Iterator[Fake]:
    """Records what is dispatched in the block, on any thread, by this app or else by every app."""
    if not isinstance(app, Dispatching | None):
        refuse("app", "a Queuety app", app)
    recorder = Fake()
    names = ("_insert_job", "_insert_many", "_insert_chain", "_insert_batch")
    with mock.patch.multiple(app or Dispatching, **{n: getattr(recorder, n) for n in names}):
        yield recorder


def _at_once(value: Any) -> Steps[Any]:
    nothing: Iterable[Any] = ()
    yield from nothing
    return value


def _handler_name(job: object) -> str:
    cls = job if isinstance(job, type) else type(job)
    if issubclass(cls, Job):
        return name_of(cls)
    # Anything else is refused, or assert_not_pushed would pass whatever had happened.
    name = getattr(job, "module_path", job)
    if not isinstance(name, str):
        refuse("the job", "a handler's name, a job class or instance, or a Django task", job)
    return name


def _through_json(value: object) -> Any:
    is_fieldless = isinstance(value, Job) and not hasattr(value, "__dataclass_fields__")
    return {} if is_fieldless else msgspec.json.decode(encode_payload(value))


def _matches(pushed: PushedJob, matching: Matching) -> bool:
    if callable(matching):
        return bool(matching(pushed.payload if pushed.job is None else pushed.job))
    return matching is None or pushed.payload == _through_json(matching)


def _describe(job: object, matching: Matching, queue: str | None) -> str:
    words = [repr(job) if isinstance(job, Job) else _handler_name(job)]
    if matching is not None:
        words.append("that passes the test" if callable(matching) else f"with {matching!r}")
    return " ".join(words if queue is None else [*words, f"on {queue}"])
