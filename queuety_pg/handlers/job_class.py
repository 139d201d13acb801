"""Job classes: a payload, its settings and its handler in one dataclass."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, ParamSpec, cast

import msgspec

from queuety_pg.dispatching.builders import PendingChain, PendingJob
from queuety_pg.dispatching.default_app import default_app
from queuety_pg.dispatching.items import JobLike
from queuety_pg.handlers.class_settings import (
    ATTRIBUTE_SETTINGS,
    setting_of,
    settings_of,
    take_keywords,
)
from queuety_pg.handlers.job_fields import decode_job, encode_job
from queuety_pg.handlers.mistakes import check_job_class
from queuety_pg.running.handler import Handler, is_async, qualified_name
from queuety_pg.running.retry_on import to_retry_on
from queuety_pg.values.checks import Duration, to_count, to_name
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import annotations_of
from queuety_pg.values.options import Backoff, encode_settings

P = ParamSpec("P")

# Every subclass that this process has defined, by handler name. Workers run these and no others.
job_classes: dict[str, type["Job"]] = {}


def name_of(cls: type["Job"]) -> str:
    # handler_name is not inherited, since a subclass is another handler.
    return vars(cls).get("handler_name") or qualified_name(cls)


class Job:
    """Subclass it as a dataclass: fields are the payload, and class keywords are settings."""

    __slots__ = ()

    handler_name: ClassVar[str]
    queue: ClassVar[str]
    priority: ClassVar[int]
    tries: ClassVar[int]
    max_attempts: ClassVar[int]
    backoff: ClassVar[Backoff]
    jitter: ClassVar[float]
    timeout: ClassVar[Duration]
    rate_limit: ClassVar[tuple[int, Duration]]
    rate_key: ClassVar[str]
    concurrency_group: ClassVar[str]
    concurrency_limit: ClassVar[int]
    cost_units: ClassVar[int]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**take_keywords(cls, Job, kwargs))
        for field, annotation in annotations_of(cls).items():
            if field in ATTRIBUTE_SETTINGS and "ClassVar" not in str(annotation):
                raise InvalidInput(
                    f"{cls.__qualname__}.{field} is annotated as a field, but {field} is a setting;"
                    f" write `{field} = ...` without the annotation, or rename the field"
                )
        known = job_classes.get(name_of(cls), cls)
        # dataclass(slots=True) defines the class anew, and sets its __qualname__ only afterwards.
        if (known.__module__, known.__name__) != (cls.__module__, cls.__name__):
            raise InvalidInput(
                f"{qualified_name(cls)} and {qualified_name(known)} both have the handler name"
                f" {name_of(cls)!r}; give one another handler_name"
            )
        job_classes[name_of(cls)] = cls
        if "__dataclass_fields__" not in vars(cls):  # otherwise this is that second definition
            check_job_class(cls, Job)

    def __queuety_job__(self) -> tuple[str, msgspec.Raw]:
        if type(self).handle is Job.handle:
            raise InvalidInput(f"{type(self).__qualname__} has no handle() method")
        return name_of(type(self)), encode_job(self)

    def handle(self) -> Any:
        """Does the job. It may be `async def`, and what it returns is stored as the result."""
        raise NotImplementedError(f"{type(self).__qualname__} has no handle() method")

    def failed(self, exception: BaseException) -> Any:
        """Runs at least once when the job is buried."""

    def middleware(self) -> Sequence[Any]:
        """What wraps `handle`, outermost first."""
        return ()

    def with_chain(self, jobs: Iterable[JobLike]) -> PendingChain:
        """A chain of this job and then these."""
        return default_app().chain([self, *jobs])

    # Typing `cls` as a callable makes type checkers hold the arguments to the class's fields.

    @classmethod
    def prepare(cls: Callable[P, "Job"], *args: P.args, **kwargs: P.kwargs) -> PendingJob:
        return default_app().prepare(cls(*args, **kwargs))

    @classmethod
    def dispatch(cls: Callable[P, "Job"], *args: P.args, **kwargs: P.kwargs) -> int:
        return default_app().dispatch(cls(*args, **kwargs))

    @classmethod
    def dispatch_if(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return default_app().dispatch(cls(*args, **kwargs)) if condition else None

    @classmethod
    def dispatch_unless(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return None if condition else default_app().dispatch(cls(*args, **kwargs))

    @classmethod
    def dispatch_sync(cls: Callable[P, "Job"], *args: P.args, **kwargs: P.kwargs) -> Any:
        return default_app().dispatch_sync(cls(*args, **kwargs))

    @classmethod
    async def adispatch(cls: Callable[P, "Job"], *args: P.args, **kwargs: P.kwargs) -> int:
        return await default_app().adispatch(cls(*args, **kwargs))

    @classmethod
    async def adispatch_if(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return await default_app().adispatch(cls(*args, **kwargs)) if condition else None

    @classmethod
    async def adispatch_unless(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return None if condition else await default_app().adispatch(cls(*args, **kwargs))

    @classmethod
    async def adispatch_sync(cls: Callable[P, "Job"], *args: P.args, **kwargs: P.kwargs) -> Any:
        return await default_app().adispatch_sync(cls(*args, **kwargs))


def _job_handler(cls: type[Job]) -> Handler:
    name = to_name("handler_name", name_of(cls))
    settings = encode_settings(name, settings_of(cls))
    if hasattr(cls, "tries"):
        settings["tries"] = to_count(f"{cls.__qualname__}.tries", cls.tries)

    def call_failed(payload: msgspec.Raw, exception: BaseException) -> Any:
        return decode_job(cls, payload).failed(exception)

    if has_hook := cls.failed is not Job.failed:
        settings["failed"] = to_name("a job class's name", f"failed:{name}")
    return Handler(
        name=name,
        function=cls.handle,
        is_async=is_async(cls.handle),
        settings=settings,
        decode=functools.partial(decode_job, cls),
        is_job_class=True,
        own_middleware=None if cls.middleware is Job.middleware else lambda job: job.middleware(),
        module=cls.__module__,
        retry_on=to_retry_on(name, setting_of(cls, "retry_on")),
        failed=call_failed if has_hook else None,
    )


job_handler = cast(Callable[[type[Job]], Handler], functools.cache(_job_handler))
