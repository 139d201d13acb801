"""Functions, classes and job classes, each made into the one shape that a worker runs."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import msgspec

from queuety_pg.errors import InvalidInput
from queuety_pg.job import Job, name_of
from queuety_pg.options import SETTING_NAMES, encode_settings, refuse, to_count, to_name
from queuety_pg.payloads import encode_payload

Layer = Callable[[Any, Any], Any]


@dataclass(frozen=True, slots=True)
class Handler:
    name: str
    function: Callable[[Any], Any]  # takes what `decode` returns
    is_async: bool = False
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    decode: Callable[[msgspec.Raw], Any] = msgspec.json.Decoder().decode
    layers: tuple[Layer, ...] = ()
    job_class: type[Job] | None = None
    module: str = ""

    @property
    def has_own_middleware(self) -> bool:
        return self.job_class is not None and self.job_class.middleware is not Job.middleware

    def fits_on_loop(self) -> bool:
        """Whether all of it is known to be async, so that it needs no thread."""
        return self.is_async and not self.has_own_middleware and all(map(is_async, self.layers))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def to_layers(middleware: Sequence[Any]) -> tuple[Layer, ...]:
    for item in middleware:
        if isinstance(item, type) or not callable(getattr(item, "handle", item)):
            refuse("middleware", "an instance with handle(job, next), or such a function", item)
    return tuple(getattr(item, "handle", item) for item in middleware)


def plain_handler(
    name: str, target: Any, settings: Mapping[str, Any], middleware: Sequence[Any]
) -> Handler:
    """From a function, or a class or instance with handle(payload) and perhaps config()."""
    method: Any = getattr(target, "handle", target)
    if not callable(method) or (isinstance(target, type) and method is target):
        refuse(f"handler {name!r}", "a function, or a class with handle(payload)", target)
    if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
        raise InvalidInput(f"handler {name!r} is a generator, so calling it would do nothing")
    if isinstance(target, type) and issubclass(target, Job):
        raise InvalidInput(
            f"{target.__qualname__} is a job class and needs no registration; to name it, set"
            f" handler_name = {name!r}"
        )

    configured: Mapping[str, Any] = {}
    if method is not target and hasattr(target, "config"):
        needs_instance = isinstance(target, type) and inspect.isfunction(
            inspect.getattr_static(target, "config")
        )
        configured = (target() if needs_instance else target).config()
    return Handler(
        name=to_name("a handler's name", name),
        function=(lambda payload: target().handle(payload)) if isinstance(target, type) else method,
        is_async=is_async(method),
        settings=encode_settings(name, {**configured, **settings}),
        layers=to_layers(middleware),
        module=getattr(target, "__module__", ""),
    )


def failed_hook_name(handler_name: str) -> str:
    return to_name("a job class's name", f"failed:{handler_name}")


def _job_handler(cls: type[Job]) -> Handler:
    name = to_name("handler_name", name_of(cls))
    settings = encode_settings(name, {key: getattr(cls, key, None) for key in SETTING_NAMES})
    if hasattr(cls, "tries"):
        settings["tries"] = to_count(f"{cls.__qualname__}.tries", cls.tries)
    if cls.failed is not Job.failed:
        settings["failed"] = failed_hook_name(name)
    return Handler(
        name=name,
        function=cls.handle,
        is_async=is_async(cls.handle),
        settings=settings,
        decode=functools.partial(_decode_job, cls),
        job_class=cls,
        module=cls.__module__,
    )


job_handler = cast(Callable[[type[Job]], Handler], functools.cache(_job_handler))


def _decode_job(cls: type[Job], payload: msgspec.Raw) -> Job:
    try:
        return msgspec.json.decode(payload, type=cls) if dataclasses.is_dataclass(cls) else cls()
    except (msgspec.DecodeError, TypeError, NameError) as error:
        raise InvalidInput(f"the payload does not fit {cls.__qualname__}: {error}") from None


def encode_job(job: Job) -> msgspec.Raw:
    """The job's fields as a payload, if a worker would get the same job back from it."""
    cls = type(job)
    if cls.handle is Job.handle:
        raise InvalidInput(f"{cls.__qualname__} has no handle() method")
    if dataclasses.is_dataclass(job):
        payload = encode_payload(job)
        _decode_job(cls, payload)
        return payload
    if cls.__init__ is not object.__init__ or getattr(job, "__dict__", None):
        raise InvalidInput(f"{cls.__qualname__} has data but no fields; make it a @dataclass")
    return encode_payload({})
